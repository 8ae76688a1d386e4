//! The login, and the tokens that the public port asks for.

use std::process::Command;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use ring::hmac;
use serde_json::{Value, json};

use crate::harness::{ACCOUNT, Fixture, Function, JWT_KEY, Reply, Service, Trigger, log_in, run_to_end, token};

const CONFIG: &str = "auth:\n  enabled: true\n  authUriPath: /in\n  jwtExpiryTime: 300\n  jwtIssuer: shop\n\
                      canary:\n  enabled: false\n";

fn configured(fixture: &Fixture, config: &str) -> Command {
    fixture.specs.write("config.yaml", config);
    let mut command = fixture.run_command();
    command.envs(ACCOUNT).arg("--auth-config").arg(fixture.specs.project().join("config.yaml"));
    command
}

async fn serve(fixture: &Fixture, config: &str) -> Service {
    let function = Function::new("cart");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::url("/cart", &function)]);
    fixture.start(&mut configured(fixture, config)).await
}

#[track_caller]
fn assert_denied(reply: &Reply, why: &str) {
    assert_eq!((reply.status, reply.text()), (401, format!("unauthorized: {why}\n")));
}

#[tokio::test]
async fn a_token_from_the_login_opens_every_route() {
    for config in [CONFIG.to_owned(), BASE64_STANDARD.encode(CONFIG) + "\n"] {
        let fixture = Fixture::new();
        let tapline = serve(&fixture, &config).await;
        let bearer = log_in(&tapline, "/in").await;
        let claims = BASE64_URL_SAFE_NO_PAD.decode(bearer.split('.').nth(1).unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        assert_eq!(claims["iss"], "shop");
        assert_eq!(claims["exp"].as_u64().unwrap() - claims["nbf"].as_u64().unwrap(), 300);

        for path in ["/cart", "/fission-function/cart", "/_version"] {
            assert_denied(&tapline.get(path).await, "malformed token");
            tapline.get(path).header("authorization", &bearer).await.ok();
        }
        assert_eq!(fixture.probe.calls("cart").len(), 2);
        for (path, status) in [("/", 200), ("/router-healthz", 200), ("/absent", 404), ("//cart", 301), ("/in", 405)] {
            assert_eq!(tapline.get(path).await.status, status, "{path}");
        }
    }
}

#[tokio::test]
async fn a_tokens_signature_and_times_are_checked() {
    let fixture = Fixture::new();
    let tapline = serve(&fixture, CONFIG).await;
    let hs256 = |claims| token("HS256", hmac::HMAC_SHA256, JWT_KEY, &claims);
    let timeless = json!({"iss": "other"});
    let later = 40_000_000_000_u64;
    let out_of_time = "token is either expired or not active yet";
    for (bearer, why) in [
        (hs256(json!({"exp": 1})), out_of_time),
        (hs256(json!({"nbf": later})), out_of_time),
        (hs256(json!({"iat": later})), out_of_time),
        (hs256(json!({"exp": "never"})), "malformed token"),
        (token("HS256", hmac::HMAC_SHA256, "another key", &timeless), "signature is invalid"),
        (token("none", hmac::HMAC_SHA256, JWT_KEY, &timeless), "unexpected signing method"),
        (hs256(json!({})).replace("Bearer", "Basic"), "malformed token"),
        ("Bearer a.b".into(), "malformed token"),
    ] {
        assert_denied(&tapline.get("/cart").header("authorization", &bearer).await, why);
    }
    assert!(fixture.probe.pods("cart").is_empty());
    for bearer in [
        hs256(json!({"exp": later})).replace("Bearer", "bearer"),
        token("HS384", hmac::HMAC_SHA384, JWT_KEY, &timeless),
        token("HS512", hmac::HMAC_SHA512, JWT_KEY, &timeless),
    ] {
        assert_eq!(
            tapline.get("/cart").header("authorization", &bearer).await.seen().header("authorization"),
            [bearer]
        );
    }
}

#[tokio::test]
async fn a_bad_login_gets_no_token() {
    let fixture = Fixture::new();
    let tapline = serve(&fixture, "auth: {enabled: true, authUriPath: ''}").await;
    for (body, status) in [
        (r#"{"username":"admin","password":"open-sesam"}"#.to_owned(), 401),
        (r#"{"username":"root","password":"open-sesame"}"#.into(), 401),
        ("{}".into(), 401),
        (r#""open-sesame""#.into(), 400),
        (" ".repeat(16 * 1024 + 1), 413),
    ] {
        let reply = tapline.post("/auth/login").body(body).await;
        assert!(reply.status == status && !reply.text().contains("sesam"), "{reply:?}");
    }
    log_in(&tapline, "/auth/login").await;
}

#[tokio::test]
async fn a_file_that_turns_authentication_off_leaves_the_router_open() {
    for config in ["auth:\n  enabled: false\n", ""] {
        let fixture = Fixture::new();
        let tapline = serve(&fixture, config).await;
        tapline.call("/cart").await;
        assert!(tapline.process.log().contains("AUTH_PASSWORD has no effect"));
    }
}

#[tokio::test]
async fn unusable_authentication_stops_the_start() {
    let fixture = Fixture::new();
    let refuses = async |command: &mut Command, complaint: &str| {
        let ended = run_to_end(command.args(["--listen=0", "--grpc=0", "--metrics=0"])).await;
        assert!(ended.code == Some(1) && ended.mentions(complaint) && !ended.mentions("sesame"), "{ended}");
    };
    for (name, _) in ACCOUNT {
        refuses(configured(&fixture, CONFIG).env(name, ""), name).await;
    }
    for (config, complaint) in [
        ("auth: {enable: true}", "enable"),
        ("auth: [", "config.yaml"),
        ("YXV0aDoKICBlb", "config.yaml"),
        ("auth: {enabled: true, authUriPath: login}", "authUriPath"),
        ("auth: {enabled: true, jwtExpiryTime: 0}", "jwtExpiryTime"),
    ] {
        refuses(&mut configured(&fixture, config), complaint).await;
    }
    refuses(fixture.run_command().arg("--auth-config=absent.yaml"), "absent.yaml").await;
    let old = "FISSION_INTERNAL_AUTH_SECRET_OLD";
    refuses(fixture.run_command().arg("--internal-listen=0").env(old, "sesame"), old).await;
}
