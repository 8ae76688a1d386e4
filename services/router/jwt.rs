//! Issues and verifies JSON Web Tokens that are signed with one shared key.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::{HeaderMap, header::AUTHORIZATION};
use ring::hmac;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

const MAX_TOKEN_BYTES: usize = 16 * 1024;
/// The router that made a token may have a clock that is ahead of this one's.
const CLOCK_SKEW_SECONDS: f64 = 5.0;

pub(crate) struct Tokens {
    hs256: hmac::Key,
    hs384: hmac::Key,
    hs512: hmac::Key,
    issuer: String,
    lifetime: Duration,
}

/// The messages are the same as Fission's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum InvalidToken {
    #[error("malformed token")]
    Malformed,
    #[error("unexpected signing method")]
    Algorithm,
    #[error("signature is invalid")]
    Signature,
    #[error("token is either expired or not active yet")]
    OutOfTime,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
}

#[derive(Deserialize)]
struct Claims {
    exp: Option<f64>,
    nbf: Option<f64>,
    iat: Option<f64>,
    /// It should be a string, but some issuers put a user's number here.
    sub: Option<Value>,
}

impl Tokens {
    pub fn new(signing_key: &[u8], issuer: String, lifetime: Duration) -> Self {
        let [hs256, hs384, hs512] =
            [hmac::HMAC_SHA256, hmac::HMAC_SHA384, hmac::HMAC_SHA512].map(|hash| hmac::Key::new(hash, signing_key));
        Self { hs256, hs384, hs512, issuer, lifetime }
    }

    pub(super) fn issue(&self, now: u64) -> String {
        let claims = json!({"iss": self.issuer, "nbf": now, "exp": now.saturating_add(self.lifetime.as_secs())});
        let signed = [json!({"alg": "HS256", "typ": "JWT"}), claims].map(|it| BASE64.encode(it.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(hmac::sign(&self.hs256, signed.as_bytes())))
    }

    /// Returns the token's subject, if it has one.
    pub(super) fn check(&self, headers: &HeaderMap) -> Result<Option<String>, InvalidToken> {
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) =
            credentials.filter(|(it, _)| it.eq_ignore_ascii_case("bearer")).ok_or(InvalidToken::Malformed)?;
        self.verify(token.trim(), unix_seconds())
    }

    fn verify(&self, token: &str, now: u64) -> Result<Option<String>, InvalidToken> {
        let parts = token.rsplit_once('.').filter(|_| token.len() <= MAX_TOKEN_BYTES);
        let (signed, signature) = parts.ok_or(InvalidToken::Malformed)?;
        let (header, claims) = signed.split_once('.').ok_or(InvalidToken::Malformed)?;
        let key = match decode::<Header>(header)?.alg.as_str() {
            "HS256" => &self.hs256,
            "HS384" => &self.hs384,
            "HS512" => &self.hs512,
            _ => return Err(InvalidToken::Algorithm),
        };
        let signature = BASE64.decode(signature).map_err(|_| InvalidToken::Malformed)?;
        hmac::verify(key, signed.as_bytes(), &signature).map_err(|_| InvalidToken::Signature)?;

        let Claims { exp, nbf, iat, sub } = decode(claims)?;
        let now = now as f64;
        let is_early = nbf.into_iter().chain(iat).any(|start| start > now + CLOCK_SKEW_SECONDS);
        if is_early || exp.is_some_and(|end| end <= now) {
            return Err(InvalidToken::OutOfTime);
        }
        Ok(match sub {
            Some(Value::String(subject)) if !subject.is_empty() => Some(subject),
            Some(Value::Number(subject)) => Some(subject.to_string()),
            _ => None,
        })
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, InvalidToken> {
    BASE64.decode(part).ok().and_then(|json| serde_json::from_slice(&json).ok()).ok_or(InvalidToken::Malformed)
}

pub(super) fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_lasts_from_just_before_its_making_until_its_lifetime_ends() {
        let tokens = Tokens::new(b"key", "fission".into(), Duration::from_secs(120));
        let token = tokens.issue(1000);
        let valid: Vec<_> = (900..1200).filter(|now| tokens.verify(&token, *now).is_ok()).collect();
        assert_eq!(valid, (995..1120).collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::{prelude::*, sample::Index};

    use super::*;
    use crate::testing::fuzzing;

    fn tokens() -> Tokens {
        Tokens::new(b"key", "fission".into(), Duration::from_secs(120))
    }

    proptest! {
        #![proptest_config(fuzzing(1024))]

        #[test]
        fn no_edit_of_a_token_is_accepted(at: Index, removed in 0..4_usize, added in "[A-Za-z0-9._=é-]{0,3}") {
            let token = tokens().issue(1000);
            let mut edited = token.clone();
            let at = at.index(token.len() + 1);
            edited.replace_range(at..token.len().min(at + removed), &added);
            prop_assert_eq!(tokens().verify(&edited, 1000).is_ok(), edited == token);
        }

        #[test]
        fn a_signed_token_needs_its_own_algorithm_and_an_expiry_that_is_still_to_come(
            algorithm in "HS256|HS256|HS256|HS512|hs256|none|RS256",
            expiry in r#"-?[1-9][0-9]{0,4}(\.5|e1)?|"2000"|\[2000\]|true"#,
        ) {
            let parts = [format!(r#"{{"alg":"{algorithm}"}}"#), format!(r#"{{"exp":{expiry}}}"#)];
            let signed = parts.map(|part| BASE64.encode(part)).join(".");
            let token = format!("{signed}.{}", BASE64.encode(hmac::sign(&tokens().hs256, signed.as_bytes())));
            let is_good = algorithm == "HS256" && expiry.parse().is_ok_and(|expiry: f64| expiry > 1000.0);
            prop_assert_eq!(tokens().verify(&token, 1000).is_ok(), is_good);
        }
    }
}
