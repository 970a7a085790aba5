//! Errors, as the Status objects that clients branch on.

use http::{HeaderValue, StatusCode, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusCause, StatusDetails};
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{ForwardError, SeedCoverage, VersionError};
use seedlet_text::printable;
use serde_json::{Value, json};

use crate::protocol::response::{self, Response};

#[derive(Debug)]
pub struct Failure {
    pub code: StatusCode,
    message: String,
    details: Option<Box<StatusDetails>>,
    /// Whether the client should ask again in a second.
    is_passing: bool,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl AsRef<str>) -> Self {
        Self {
            code,
            message: printable(message.as_ref()),
            details: None,
            is_passing: code == StatusCode::TOO_MANY_REQUESTS,
        }
    }

    /// Has the client ask again in a second.
    pub fn passing_if(self, is_passing: bool) -> Self {
        Self { is_passing, ..self }
    }

    pub fn bad_request(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn of_seed(seed: &str, why: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("seed {seed}: {why}"))
    }

    /// A seed's own refusal.
    pub fn passed_on(code: u16, message: &str) -> Self {
        let code = StatusCode::from_u16(code)
            .ok()
            .filter(|code| code.is_client_error() || code.is_server_error());
        // A 401 would tell the client that its own token is bad.
        Self::new(
            code.filter(|code| *code != StatusCode::UNAUTHORIZED)
                .unwrap_or(StatusCode::SERVICE_UNAVAILABLE),
            message,
        )
    }

    /// For an answer that would lack every seed, and so would look like an empty one.
    pub fn unanswered(gaps: &[&SeedCoverage]) -> Self {
        let causes: Vec<_> = gaps
            .iter()
            .take(3)
            .map(|gap| format!("seed {}: {}", gap.seed, gap.reason))
            .collect();
        let message = match gaps.len() {
            1 => causes.concat(),
            all => format!("none of the {all} seeds has answered; {}", causes.join("; ")),
        };
        Self {
            is_passing: gaps.iter().any(|gap| gap.is_loading()),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
        }
    }

    pub fn no_such_seed(seed: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no seed {seed:?}"))
    }

    pub fn no_such_path() -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "the server could not find the requested resource",
        )
    }

    pub fn no_such_object(resource: &Resource, name: &str) -> Self {
        let details = StatusDetails {
            name: Some(name.into()),
            group: Some(resource.group.clone()),
            kind: Some(resource.plural.clone()),
            ..StatusDetails::default()
        };
        Self {
            details: Some(details.into()),
            ..Self::new(
                StatusCode::NOT_FOUND,
                format!("{} {name:?} not found", resource.qualified_name()),
            )
        }
    }

    pub fn response(&self) -> Response {
        let mut response = response::json(self.code, &self.status());
        if self.is_passing {
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    pub fn status(&self) -> Value {
        let reason = match self.code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            507 => "InsufficientStorage",
            _ => "InternalError",
        };
        json!(Status {
            status: Some("Failure".into()),
            code: Some(self.code.as_u16().into()),
            reason: Some(reason.into()),
            message: Some(self.message.clone()),
            details: self.details.as_deref().cloned(),
            ..Status::default()
        })
    }
}

impl From<VersionError> for Failure {
    fn from(error: VersionError) -> Self {
        if error != VersionError::Future {
            return Self::new(StatusCode::GONE, format!("{error}; list again"));
        }
        let cause = StatusCause {
            reason: Some("ResourceVersionTooLarge".into()),
            message: Some(error.to_string()),
            field: None,
        };
        let details = StatusDetails {
            causes: Some(vec![cause]),
            ..StatusDetails::default()
        };
        Self {
            details: Some(details.into()),
            ..Self::new(StatusCode::GATEWAY_TIMEOUT, error.to_string())
        }
    }
}

impl From<ForwardError> for Failure {
    fn from(error: ForwardError) -> Self {
        match error {
            ForwardError::Withheld(why) => Self::bad_request(why),
            ForwardError::TooLarge(_) => Self::new(StatusCode::INSUFFICIENT_STORAGE, format!("{error}; ask for less")),
        }
    }
}
