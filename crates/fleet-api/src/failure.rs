//! Errors, as the Status objects that clients branch on.

use http::{HeaderValue, StatusCode, header};
use seedlet_client_map::{discovery::Resource, printable};
use seedlet_fleet_store::VersionError;
use serde_json::{Value, json};

use crate::response::{self, Response};

#[derive(Debug)]
pub struct Failure {
    pub code: StatusCode,
    message: String,
    details: Value,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl AsRef<str>) -> Self {
        Self { code, message: printable(message.as_ref()), details: json!({}) }
    }

    pub fn bad_request(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "the server could not find the requested resource")
    }

    pub fn no_such_object(resource: &Resource, name: &str) -> Self {
        let details = json!({"name": name, "group": resource.group, "kind": resource.plural});
        Self {
            details,
            ..Self::new(StatusCode::NOT_FOUND, format!("{} {name:?} not found", resource.qualified_name()))
        }
    }

    pub fn response(&self) -> Response {
        let mut response = response::json(self.code, &self.status());
        if self.code == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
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
        json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "code": self.code.as_u16(), "reason": reason, "message": self.message, "details": self.details,
        })
    }
}

impl From<VersionError> for Failure {
    fn from(error: VersionError) -> Self {
        if error != VersionError::Future {
            return Self::new(StatusCode::GONE, format!("{error}; list again"));
        }
        let details = json!({"causes": [{"reason": "ResourceVersionTooLarge", "message": error.to_string()}]});
        Self { details, ..Self::new(StatusCode::GATEWAY_TIMEOUT, error.to_string()) }
    }
}
