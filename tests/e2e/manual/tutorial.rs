//! Follows docs/tutorial.md, with the files that the page prints.

use std::fs;

use futures_util::future::join_all;

use crate::harness::{Service, SpecFolder, repository, run_ok, tapline, until};

fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

#[tokio::test]
async fn the_function_answers_is_edited_and_is_inspected() {
    let page = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let [first, edited] = code_blocks(&page, "python").try_into().unwrap();
    let folder = SpecFolder::new();
    folder.write("hello.py", first);
    folder.write("specs/hello.yaml", code_blocks(&page, "yaml")[0]);
    let checked = run_ok(tapline().arg("check").current_dir(folder.project())).await;
    assert!(page.contains(&format!("$ tapline check\n{}```", checked.stdout)), "{checked}");

    let service = Service::start(tapline().arg("run").current_dir(folder.project())).await;
    assert_eq!(service.get("/hello").await.ok(), "Hello!\n");
    folder.write("hello.py", edited);
    until("the edit", async || service.get("/hello?name=Ada").await.ok() == "Hello, Ada!\n").await;

    for reply in join_all((0..3).map(|_| service.get("/hello").into_future())).await {
        reply.ok();
    }
    let status = run_ok(tapline().args(["status", "hello", "--executor", &service.grpc_url()])).await;
    for words in ["WHY IT EXISTS", "first call", "the function changed", "all slots busy"] {
        assert!(page.contains(words) && status.mentions(words), "{words}: {status}");
    }

    folder.write("hello.py", &edited.replace("import time", "import tiem"));
    service.until_status("/hello", 500).await;
    assert!(service.function("hello").await.last_error.unwrap().contains("tiem"));
    folder.write("hello.py", edited);
    service.until_status("/hello", 200).await;
}
