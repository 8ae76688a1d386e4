//! Errors to and from gRPC statuses.

use prost::Message;
use prost_types::Any;
use tonic::{Code, Status};
use tonic_types::pb::{ErrorInfo, Status as Details};

use super::{decode_meta, encode_meta, pb};
use crate::contract::Error;

const DOMAIN: &str = "tapline";
const LEADER: &str = "leader";
const LIMIT_REACHED: &str = "limitReached";
const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
const FUNCTION_META: &str = "type.googleapis.com/tapline.v1.FunctionMeta";

/// A status's message is sent in two headers, and some clients allow only 8 KiB of headers in all.
const MAX_MESSAGE_BYTES: usize = 2000;

/// Cuts the middle out of a long text. Both ends are kept, since a traceback says what went wrong at its end.
pub(super) fn abridged(text: &str) -> String {
    if text.len() <= MAX_MESSAGE_BYTES {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(MAX_MESSAGE_BYTES / 3);
    let tail = text.ceil_char_boundary(text.len() - MAX_MESSAGE_BYTES * 2 / 3);
    format!("{} [...] {}", &text[..head], &text[tail..])
}

impl Error {
    pub(in crate::contract) fn into_status(self) -> Status {
        let (code, reason) = match &self {
            Self::Invalid(_) => (Code::InvalidArgument, "INVALID_FIELD"),
            Self::NotFound(_) => (Code::NotFound, "NOT_FOUND"),
            Self::Stale(_) => (Code::FailedPrecondition, "STALE_FUNCTION"),
            // A client of an older release would take a reason of its own for a broken connection.
            Self::QueueFull | Self::LimitReached(_) => (Code::ResourceExhausted, "QUEUE_FULL"),
            Self::LoadFailed(_) => (Code::Internal, "LOAD_FAILED"),
            Self::NoPod(_) => (Code::Unavailable, "NO_POD"),
            Self::StaleSession => (Code::Aborted, "STALE_SESSION"),
            Self::Denied => (Code::PermissionDenied, "DENIED"),
            Self::Standby(_) => (Code::Unavailable, "STANDBY"),
            Self::NoStore => (Code::FailedPrecondition, "NO_STORE"),
            Self::StoreUnavailable(_) => (Code::Unavailable, "STORE_UNAVAILABLE"),
            Self::Unreachable(_) => (Code::Unavailable, "UNREACHABLE"),
        };
        let mut info = ErrorInfo { reason: reason.into(), domain: DOMAIN.into(), ..ErrorInfo::default() };
        if let Self::Standby(Some(leader)) = &self {
            info.metadata.insert(LEADER.into(), leader.to_string());
        }
        if let Self::LimitReached(_) = &self {
            info.metadata.insert(LIMIT_REACHED.into(), "true".into());
        }
        let mut details = vec![Any { type_url: ERROR_INFO.into(), value: info.encode_to_vec() }];
        if let Self::Stale(current) = &self {
            details.push(Any { type_url: FUNCTION_META.into(), value: encode_meta(current).encode_to_vec() });
        }
        let message = abridged(&self.to_string());
        let details = Details { code: code.into(), message: message.clone(), details };
        Status::with_details(code, message, details.encode_to_vec().into())
    }

    /// Decides by the `ErrorInfo` reason and not by the code, since a broken connection gives the same codes.
    pub(in crate::contract) fn from_status(status: Status) -> Self {
        let details = Details::decode(status.details()).unwrap_or_default().details;
        let detail = |url: &str| details.iter().find(|any| any.type_url == url).map(|any| any.value.as_slice());
        let info = detail(ERROR_INFO).and_then(|bytes| ErrorInfo::decode(bytes).ok());
        let current = detail(FUNCTION_META).and_then(|bytes| decode_meta(pb::FunctionMeta::decode(bytes).ok()?).ok());
        let message = status.message().to_owned();
        let info = info.filter(|info| info.domain == DOMAIN).unwrap_or_default();
        match (info.reason.as_str(), current) {
            ("INVALID_FIELD", _) => Self::Invalid(message),
            ("NOT_FOUND", _) => Self::NotFound(message),
            ("STALE_FUNCTION", Some(current)) => Self::Stale(Box::new(current)),
            ("QUEUE_FULL", _) if info.metadata.contains_key(LIMIT_REACHED) => Self::LimitReached(message),
            ("QUEUE_FULL", _) => Self::QueueFull,
            ("LOAD_FAILED", _) => Self::LoadFailed(message),
            ("NO_POD", _) => Self::NoPod(message),
            ("STALE_SESSION", _) => Self::StaleSession,
            ("NO_STORE", _) => Self::NoStore,
            ("STORE_UNAVAILABLE", _) => Self::StoreUnavailable(message),
            ("DENIED", _) => Self::Denied,
            ("STANDBY", _) => Self::Standby(info.metadata.get(LEADER).and_then(|leader| leader.parse().ok())),
            _ => Self::Unreachable(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_survives_the_wire() {
        let text = || "a".to_owned();
        let meta = pb::FunctionMeta {
            namespace: text(),
            name: text(),
            uid: text(),
            resource_version: text(),
            generation: 2,
            version: Some(text()),
        };
        for error in [
            Error::Invalid("a".into()),
            Error::NotFound("b".into()),
            Error::Stale(Box::new(decode_meta(meta).unwrap())),
            Error::QueueFull,
            Error::LimitReached("f".into()),
            Error::LoadFailed("c".into()),
            Error::NoPod("d".into()),
            Error::StaleSession,
            Error::Denied,
            Error::NoStore,
            Error::StoreUnavailable("the disk is full".into()),
            Error::Standby(None),
            Error::Standby(Some(([10, 0, 0, 1], 50051).into())),
            Error::Unreachable("e".into()),
        ] {
            assert_eq!(Error::from_status(error.clone().into_status()), error);
        }
    }

    #[test]
    fn a_transport_error_is_not_a_failed_load() {
        assert_eq!(Error::from_status(Status::internal("h2")), Error::Unreachable("h2".into()));
    }

    #[test]
    fn a_long_cause_keeps_both_ends() {
        let text = abridged(&format!("start{}end", "é".repeat(5000)));
        assert!(text.starts_with("start") && text.ends_with("end") && text.len() < MAX_MESSAGE_BYTES + 10);
    }
}
