//! The router's login, and Fission's request signatures.

use std::time::UNIX_EPOCH;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::{digest, hkdf, hmac};
use serde_json::{Value, json};

use super::{Call, Service};

pub const JWT_KEY: &str = "signing-key";
/// The variables that configure the router's one account.
pub const ACCOUNT: [(&str, &str); 3] =
    [("AUTH_USERNAME", "admin"), ("AUTH_PASSWORD", "open-sesame"), ("JWT_SIGNING_KEY", JWT_KEY)];
/// A value for `FISSION_INTERNAL_AUTH_SECRET`.
pub const SECRET: &str = "current secret";

/// Logs in with `ACCOUNT`, and returns the value of an `Authorization` header.
pub async fn log_in(tapline: &Service, path: &str) -> String {
    let reply = tapline.post(path).body(r#"{"username":"admin","password":"open-sesame"}"#).await;
    assert_eq!(reply.status, 201, "{reply:?}");
    ["tokentype", "accesstoken"].map(|field| reply.json()[field].as_str().unwrap().to_owned()).join(" ")
}

/// Signs a JWT whose header calls the algorithm `name`, and returns the value of an `Authorization` header.
pub fn token(name: &str, algorithm: hmac::Algorithm, key: &str, claims: &Value) -> String {
    let signed = [&json!({"alg": name}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = hmac::sign(&hmac::Key::new(algorithm, key.as_bytes()), signed.as_bytes());
    format!("Bearer {signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// Seconds since the Unix epoch.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Signs a request as Fission does. `channel` names the service that is called, and each has its own key.
pub fn signature(secret: &str, channel: &str, time: u64, method: &str, target: &str, body: &[u8]) -> String {
    let master = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret.as_bytes());
    let info = format!("fission-internal-v1:{channel}");
    let key = hmac::Key::from(master.expand(&[info.as_bytes()], hmac::HMAC_SHA256).unwrap());
    let hash = hex::encode(digest::digest(&digest::SHA256, body));
    hex::encode(hmac::sign(&key, format!("{method}\n{target}\n{hash}\n{}", time / 60 * 60).as_bytes()))
}

/// Adds the signature that the router's internal port asks for.
pub fn sign(call: Call, secret: &str, time: u64, method: &str, target: &str, body: &[u8]) -> Call {
    call.header("x-fission-auth-timestamp", &time.to_string())
        .header("x-fission-auth-signature", &signature(secret, "router-internal", time, method, target, body))
}
