//! A database that an earlier release wrote must open whole.

use sqlx::{AnyConnection, Connection};

use super::calls::{settings, start, until};
use crate::{
    contract::{InvocationState, server::QueueApi},
    queue::{Location, Settings},
    testing::key,
};

async fn restore(file: &std::path::Path, dumps: &[&'static str]) {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(&format!("sqlite://{}?mode=rwc", file.display())).await.unwrap();
    for dump in dumps {
        sqlx::raw_sql(*dump).execute(&mut connection).await.unwrap();
    }
    connection.close().await.unwrap();
}

#[tokio::test]
async fn a_database_of_the_first_schema_opens_with_its_calls() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("queue.db");
    restore(&file, &[include_str!("schema_1.sql")]).await;
    let (queue, _writer) = start(Settings { location: Location::Sqlite(file), ..settings(folder.path()) });
    until(async || queue.status().queues.first().is_some_and(|it| (it.waiting, it.dead_letters) == (1, 1))).await;

    let dead = queue.dead_letters(&Default::default(), 1, None).await.unwrap()[0].id;
    let dead = queue.invocation(dead).await.unwrap();
    assert_eq!((dead.state, dead.function, dead.reason.unwrap()), (InvocationState::Dead, key("f"), "http_4xx".into()));
    assert_eq!((dead.call.request.url.as_str(), &dead.call.request.body[..]), ("/orders/7?status=410", &b"job"[..]));
    assert_eq!(dead.call.request.parameters[0].1, "7");
    assert_eq!(dead.result.unwrap().status, 410);
}

#[tokio::test]
async fn a_database_of_a_later_schema_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("queue.db");
    let later = "INSERT INTO tapline_migrations (version, description, success, checksum, execution_time)
                 VALUES (1000, 'later', 1, x'00', 0)";
    restore(&file, &[include_str!("schema_1.sql"), later]).await;
    let (queue, _writer) = start(Settings { location: Location::Sqlite(file), ..settings(folder.path()) });
    // The writer has not run yet, and a read that did not wait for it would find the dead letter.
    let refusal = queue.dead_letters(&Default::default(), 1, None).await.unwrap_err();
    assert!(refusal.to_string().contains("newer release"), "{refusal}");
    until(async || queue.status().store.unwrap().error.is_some_and(|error| error.contains("newer release"))).await;
}
