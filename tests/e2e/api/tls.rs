//! Mutual TLS on the gRPC port.

use std::{fs, path::Path, sync::Arc};

use rcgen::KeyPair;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tapline::contract::{Client, Error, Filter};
use tempfile::TempDir;
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::TlsConnector;

use crate::harness::{Authority, Fixture, Function, Service, run_ok, run_to_end, tapline, with_timeout};

fn write(folder: &TempDir, name: &str, text: &str) {
    fs::write(folder.path().join(name), text).unwrap();
}

fn flag(folder: &TempDir) -> String {
    format!("--tls={}", folder.path().display())
}

async fn serve(fixture: &Fixture, certificates: &TempDir) -> Service {
    fixture.specs.apply(&Function::new("f"));
    fixture.executor(&[&flag(certificates), "--log=info,tapline::contract=debug"]).await
}

async fn count_functions(executor: &Service, certificates: impl AsRef<Path>) -> Result<usize, Error> {
    let url = format!("https://{}", executor.grpc_address());
    with_timeout("a listing", async { Ok(Client::connect_tls(&url, certificates).await?.functions().await?.len()) })
        .await
}

/// Whether the executor talks to a TLS client with this certificate. `Client` cannot be set up so wrongly.
async fn is_admitted(executor: &Service, authority: &Authority, own: Option<&TempDir>) -> bool {
    let builder = authority.client();
    let config = match own.map(TempDir::path) {
        None => builder.with_no_client_auth(),
        Some(folder) => {
            let chain = vec![CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap()];
            builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap()).unwrap()
        }
    };
    let socket = TcpStream::connect(executor.grpc_address()).await.unwrap();
    let handshake = TlsConnector::from(Arc::new(config)).connect("tapline-executor".try_into().unwrap(), socket);
    with_timeout("a greeting or a refusal", async { handshake.await.unwrap().read_u8().await.is_ok() }).await
}

#[tokio::test]
async fn a_router_and_an_admin_get_in_and_the_log_says_which_of_them_asked() {
    let fixture = Fixture::new();
    let authority = Authority::new("ours");
    let [own, routers, admins] = ["tapline-executor", "tapline-router", "tapline-admin"].map(|to| authority.issue(to));
    let mut executor = serve(&fixture, &own).await;
    executor.add_router(&[&flag(&routers)]).await.call("/fission-function/f").await;

    assert_eq!(count_functions(&executor, &admins).await, Ok(1));
    assert_eq!(count_functions(&executor, &routers).await, Ok(1));
    let admin = Client::connect_tls(&format!("https://{}", executor.grpc_address()), &admins).await.unwrap();
    admin.warm("default", "f", 1).await.unwrap();
    executor.process.until_logged("warming.*tapline-admin at 127.0.0.1").await;

    fixture.run(&[&flag(&own)]).await.call("/fission-function/f").await;
}

#[tokio::test]
async fn only_an_admin_warms_and_drains() {
    let fixture = Fixture::new();
    let authority = Authority::new("ours");
    let [own, routers, admins] = ["tapline-executor", "tapline-router", "tapline-admin"].map(|to| authority.issue(to));
    let executor = serve(&fixture, &own).await;
    let url = format!("https://{}", executor.grpc_address());
    let router = Client::connect_tls(&url, &routers).await.unwrap();
    let admin = Client::connect_tls(&url, &admins).await.unwrap();

    assert_eq!(router.warm("default", "f", 1).await, Err(Error::Denied));
    assert_eq!(admin.pods(&Filter::default()).await, Ok(vec![]));
    assert_eq!(admin.warm("default", "f", 1).await.unwrap().pods, 1);
    let pod = router.pods(&Filter::default()).await.unwrap().remove(0).pod.unwrap();
    assert_eq!(router.drain(&pod).await, Err(Error::Denied));

    let status = run_to_end(tapline().args(["status", "f", "--executor", &url, &flag(&admins)])).await;
    assert!(status.mentions(&format!("{pod}  serving")), "{status}");
    let reason = admin.drain(&pod).await.unwrap().drain_reason.unwrap();
    assert!(reason.text.contains("drained by tapline-admin"), "{reason:?}");
}

#[tokio::test]
async fn only_an_admin_reads_logs_and_the_history_and_no_page_shows_them_to_others() {
    let fixture = Fixture::new();
    let authority = Authority::new("ours");
    let [own, routers, admins] = ["tapline-executor", "tapline-router", "tapline-admin"].map(|to| authority.issue(to));
    let executor = serve(&fixture, &own).await;
    for words in [&["logs", "f"][..], &["events"]] {
        let refused = run_to_end(executor.command(words).arg(flag(&routers))).await;
        assert!(refused.code == Some(1) && refused.mentions(&Error::Denied.to_string()), "{refused}");
        run_ok(executor.command(words).arg(flag(&admins))).await;
    }
    run_ok(executor.command(&["status", "f"]).arg(flag(&routers))).await;

    let flags = ["executor", "--grpc=0", "--metrics=0", "--ui=127.0.0.1:0", &flag(&own), "--specs"];
    let refused = run_to_end(tapline().args(flags).arg(fixture.specs.specs())).await;
    assert!(refused.code == Some(1) && refused.mentions("run `tapline ui`"), "{refused}");
}

#[tokio::test]
async fn nobody_else_gets_in() {
    let fixture = Fixture::new();
    let ours = Authority::new("ours");
    let theirs = Authority::new("theirs");
    let own = ours.issue("tapline-executor");
    let mut executor = serve(&fixture, &own).await;

    let stranger = theirs.issue("tapline-admin");
    let distrusts = count_functions(&executor, &stranger).await.unwrap_err().to_string();
    assert!(distrusts.contains("TLS handshake failed: invalid peer certificate"), "{distrusts}");
    write(&stranger, "ca.crt", &ours.pem());
    let is_distrusted = count_functions(&executor, &stranger).await.unwrap_err().to_string();
    assert!(is_distrusted.contains("TLS handshake failed: received fatal alert"), "{is_distrusted}");

    assert!(is_admitted(&executor, &ours, Some(&ours.issue("tapline-admin"))).await);
    assert!(!is_admitted(&executor, &ours, None).await);
    assert!(!is_admitted(&executor, &ours, Some(&ours.issue("another-service"))).await);
    executor.process.until_logged("its certificate has none of the DNS names").await;

    let plaintext = async { Client::connect(&executor.grpc_url()).await?.functions().await };
    assert!(matches!(with_timeout("a refusal", plaintext).await, Err(Error::Unreachable(_))));
}

#[tokio::test]
async fn a_client_and_an_executor_that_disagree_about_tls_are_told_which_flag_to_change() {
    let fixture = Fixture::new();
    let authority = Authority::new("ours");
    let own = authority.issue("tapline-executor");
    let with_tls = serve(&fixture, &own).await;
    let refused = run_to_end(tapline().args(["status", "--executor", &with_tls.grpc_url()])).await;
    assert!(refused.mentions("it serves TLS: give --tls DIR"), "{refused}");

    let without = fixture.executor(&[]).await;
    let refused = run_to_end(tapline().args(["status", "--executor", &without.grpc_url(), &flag(&own)])).await;
    assert!(refused.mentions("it does not serve TLS: leave out --tls"), "{refused}");
}

#[tokio::test]
async fn silent_callers_hold_up_nobody_and_are_dropped() {
    let fixture = Fixture::new();
    let authority = Authority::new("ours");
    let own = authority.issue("tapline-executor");
    let mut executor = serve(&fixture, &own).await;
    let mut silent = Vec::new();
    for _ in 0..260 {
        silent.push(TcpStream::connect(executor.grpc_address()).await.unwrap());
    }
    assert_eq!(count_functions(&executor, authority.issue("tapline-admin")).await, Ok(1));
    executor.process.until_logged("ended a handshake to make room").await;
    for mut socket in silent {
        assert!(with_timeout("the executor to hang up", socket.read_u8()).await.is_err());
    }
}

#[tokio::test]
async fn certificates_and_their_authority_change_without_a_restart() {
    let fixture = Fixture::new();
    let old = Authority::new("old");
    let new = Authority::new("new");
    let [own, routers, admins] = ["tapline-executor", "tapline-router", "tapline-admin"].map(|to| old.issue(to));
    let mut executor = serve(&fixture, &own).await;
    let router = executor.add_router(&[&flag(&routers)]).await;

    write(&own, "tls.key", &KeyPair::generate().unwrap().serialize_pem());
    assert_eq!(count_functions(&executor, &admins).await, Ok(1));
    executor.process.until_logged("keeping the earlier certificates: tls.key does not go with tls.crt").await;

    new.issue_into(&own, "tapline-executor");
    assert_eq!(count_functions(&executor, new.issue("tapline-admin")).await, Ok(1));
    write(&admins, "ca.crt", &new.pem());
    assert!(count_functions(&executor, &admins).await.is_err());
    // A cold start, so the router's connection has outlived the change.
    router.call("/fission-function/f").await;

    new.issue_into(&routers, "tapline-router");
    fixture.specs.apply(&Function::new("later"));
    executor.process.signal(rustix::process::Signal::TERM);
    executor.process.exit().await;
    let _successor = fixture.executor(&[&flag(&own), "--grpc", &executor.grpc_address().to_string()]).await;
    router.until_status("/fission-function/later", 200).await;
    assert!(router.process.log().contains("using new certificates"));
}

#[tokio::test]
async fn plaintext_outside_loopback_must_be_asked_for() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    for command in [&["executor", "--specs"][..], &["run", "--listen=0"]] {
        let refused =
            run_to_end(tapline().args(command).arg(fixture.specs.specs()).args(["--grpc=:0", "--metrics=0"])).await;
        assert!(refused.code == Some(1) && refused.mentions("give --tls DIR, or --insecure"), "{refused}");
    }
    let allowed = fixture.executor(&["--grpc", ":0", "--insecure"]).await;
    let client = Client::connect(&format!("127.0.0.1:{}", allowed.grpc_address().port())).await.unwrap();
    assert_eq!(client.functions().await.unwrap().len(), 1);
}

#[tokio::test]
async fn unusable_certificates_stop_the_start_and_the_file_is_named() {
    let fixture = Fixture::new();
    let authority = Authority::new("ours");
    let spoiled = |name, text| {
        let folder = authority.issue("tapline-executor");
        write(&folder, name, text);
        folder
    };
    for (folder, complaint) in [
        (tempfile::tempdir().unwrap(), "cannot read tls.crt"),
        (spoiled("ca.crt", ""), "ca.crt is not a list of PEM certificates"),
        (spoiled("tls.key", "hunter2"), "tls.key is not a PEM private key"),
        (authority.issue("tapline-router"), "tls.crt lacks the DNS name tapline-executor"),
    ] {
        let flags = ["executor", "--grpc=0", "--metrics=0", &flag(&folder), "--specs"];
        let refused = run_to_end(tapline().args(flags).arg(fixture.specs.specs())).await;
        assert!(refused.code == Some(1) && refused.mentions(complaint), "{refused}");
    }
    let refused = run_to_end(tapline().args(["router", "--executor=https://127.0.0.1:1"])).await;
    assert!(refused.code == Some(1) && refused.mentions("give --tls DIR"), "{refused}");
}
