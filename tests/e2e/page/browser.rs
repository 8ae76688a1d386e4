//! The page in Chromium, used with the keyboard alone.

use std::time::Duration;

use serde_json::{Value, json};
use tapline::contract::Client;

use crate::{
    harness::{Browser, Fixture, Function, Service, Trigger, alias, keys::ENTER, until, until_within},
    queue::time_trigger,
};

const MARKUP: &str = "<img id=injected src=x>";
const FUNCTIONS: &str = "[aria-label=Functions] tbody tr";

fn card(title: &str) -> String {
    format!("section[aria-label='{title}']")
}

async fn assert_markup_is_text(browser: &Browser) {
    assert_eq!(browser.evaluate("document.querySelectorAll('#injected, main img').length").await, 0);
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromedriver and Chromium"]
async fn a_failure_is_followed_from_the_overview_to_its_log_lines() {
    let fixture = Fixture::new();
    let orders = Function::one_slot("orders").with("invocation.retry.maxAttempts", 1).with("versioning.mode", "auto");
    // The waterfall leaves out a phase that is very short.
    let orders = orders.code("load_seconds", 0.4);
    fixture.specs.apply(&orders);
    fixture.specs.apply(&Function::new("quiet"));
    let broken = fixture.specs.apply(&Function::new("unloadable").code("load_error", MARKUP));
    fixture.specs.route(&[Trigger::url("/orders", &orders)]);
    let timer = time_trigger("nightly", "0 0 3 1 1 *", "orders", "");
    fixture.specs.write_objects("timers", &[timer]);
    let mut tapline = fixture.run(&[]).await;
    let browser = Browser::start().await;
    browser.open(&format!("http://{}/", tapline.process.listener("ui").await)).await;
    browser.until_text(FUNCTIONS, "Idle default/orders").await;

    assert_eq!(tapline.get(&broken).await.status, 500);
    browser.until_text(&card("Needs attention"), MARKUP).await;
    assert!(browser.texts(FUNCTIONS).await[0].starts_with("Failing default/unloadable"));
    assert_markup_is_text(&browser).await;

    browser.press("/orders").await;
    until("the search", async || browser.texts(FUNCTIONS).await.len() == 1).await;
    browser.tab_to("tbody a[href*='function=orders']").await;
    browser.press(ENTER).await;
    browser.until_text(&card("Timers"), "nightly").await;
    browser.tab_to("input[aria-label=Path]").await;
    browser.press(&format!("/orders?status=500&print={MARKUP}&hold=gate{ENTER}")).await;
    browser.until_text(".timeline li", "busy Started: first call").await;
    fixture.probe.open("gate");
    browser.until_text(".answer", "500 in").await;
    browser.tab_to(".answer a").await;
    browser.press(ENTER).await;
    browser.until_text(".opened .log", MARKUP).await;
    let waterfall = browser.until_text(".waterfall", "run").await;
    assert!(waterfall.contains("cold start") && waterfall.contains("first call"), "{waterfall}");
    browser.until_text(&card("Last errors"), "the function answered 500").await;

    let dead = tapline.post("/orders?status=500").header("x-fission-invoke-mode", "async").await;
    browser.until_text(&card("Dead letters"), dead.json()["invocationId"].as_str().unwrap()).await;
    fixture.specs.apply(&orders.code("version", 2).label("a", "b").annotation(MARKUP, "c"));
    let mut stable = alias("stable", json!({"version": "orders-v1"}));
    stable["spec"]["functionName"] = "orders".into();
    fixture.specs.write_objects("alias", &[stable]);
    browser.until_text(&card("Changes"), "function-default-orders.yaml 1 pod").await;
    browser.until_text(&card("Changes"), MARKUP).await;
    assert!(
        !tapline.ask(&["events", "--changes"]).await.lines().any(|it| it.contains("Package") && it.contains("-v1"))
    );
    browser.until_text(".timeline li.gone", "Gone: ").await;
    assert!(!browser.texts(".timeline .mark").await.is_empty());
    browser.until_text(&card("Versions"), "orders-v1 stable").await;
    assert_markup_is_text(&browser).await;

    for (scheme, is_dark) in [("light", false), ("dark", true)] {
        browser.prefer_color_scheme(scheme).await;
        let red = async |element, property| {
            let value = format!(r"+getComputedStyle(document.{element}).{property}.match(/\d+/)");
            browser.evaluate(&value).await.as_u64()
        };
        assert_eq!(red("body", "color").await > red("documentElement", "backgroundColor").await, is_dark);
        browser.screenshot(&format!("function-{scheme}")).await;
    }

    browser.evaluate(&format!("location.hash = new URLSearchParams({{function: {}}})", json!(MARKUP))).await;
    browser.until_text("h1", MARKUP).await;
    browser.until_text("#connection", "Not available").await;
    assert_eq!(browser.texts("#injected").await, [""; 0]);
}

/// Without optimization, reading so many functions is slow.
async fn until_serving(executor: &Service) {
    let answers = async || Client::connect(&executor.grpc_url()).await.is_ok();
    until_within(Duration::from_secs(300), "the executor to read its folder", answers).await;
}

#[tokio::test]
#[ignore = "needs chromedriver and Chromium"]
async fn it_pages_through_ten_thousand_functions_and_outlives_its_executor() {
    let fixture = Fixture::new();
    let first = Function::new("f0000");
    fixture.specs.apply(&first);
    let copy = |number| {
        let mut function = first.function_object();
        function["metadata"]["name"] = format!("f{number:04}").into();
        function
    };
    for thousand in 0..10 {
        let numbers = (thousand * 1000..(thousand + 1) * 1000).filter(|number| *number > 0);
        fixture.specs.write_objects(&format!("many-{thousand}"), &Vec::<Value>::from_iter(numbers.map(copy)));
    }
    // An address of its own, so that no other test takes the port meanwhile.
    let mut executor = fixture.executor(&["--ui", "127.0.83.3:0"]).await;
    let page = executor.process.listener("ui").await;
    until_serving(&executor).await;
    let browser = Browser::start().await;
    browser.open(&format!("http://{page}/#sort=name")).await;
    browser.until_text(".pager", "Page 1 of 200, 10,000 functions").await;
    browser.screenshot("overview").await;
    browser.tab_to(".pager a:last-child").await;
    browser.press(ENTER).await;
    browser.until_text(FUNCTIONS, "default/f0099").await;
    browser.press("/f9999").await;
    until("the search", async || browser.texts(FUNCTIONS).await.len() == 1).await;
    assert_eq!(browser.errors().await, json!([]));

    executor.process.kill().await;
    browser.until_text("#problem", "Tapline does not answer. This is how things stood at").await;
    browser.until_text(FUNCTIONS, "default/f9999").await;
    browser.screenshot("away").await;
    fixture.specs.write_objects("many-9", &[]);
    let next = fixture.executor(&["--ui", &page.to_string()]).await;
    until_serving(&next).await;
    browser.until_text("#connection", "Live").await;
    browser.until_text(".figures", "Functions 9,000").await;
}
