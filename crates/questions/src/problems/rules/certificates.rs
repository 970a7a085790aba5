//! Certificates, where an object's status gives their dates.

use std::time::Duration;

use crate::problems::{
    Cause,
    clock::after,
    facts::{Onset, Symptom},
    object::{Object, time},
};

/// Issuers retry after an hour.
const FOR_A_RENEWAL: Duration = Duration::from_secs(3600);

/// What it will have, unless it changes before.
pub fn check(object: &Object) -> Vec<Symptom> {
    let kind = &object.resource.kind;
    // Other things are meant to expire.
    let is_a_certificate = kind.contains("Certificate") && !kind.ends_with("Request");
    let fields = [
        "notAfter",
        "expirationDate",
        "expireTime",
        "expiresAt",
        "expirationTime",
    ];
    let fields = if is_a_certificate { &fields[..] } else { &fields[..1] };
    let Some(expiry) = fields.iter().find_map(|field| time(&object.status[field])) else {
        return Vec::new();
    };
    let expired = Symptom {
        onset: Onset::At(expiry),
        ..Symptom::new(
            Cause::CertificateExpired,
            Some(expiry),
            format!("it expired at {expiry:.0}"),
        )
        .critical()
    };
    let overdue = time(&object.status["renewalTime"]).map(|due| Symptom {
        onset: Onset::At(after(due, FOR_A_RENEWAL)),
        until: Some(expiry),
        ..Symptom::new(
            Cause::RenewalOverdue,
            Some(due),
            format!("it was to be renewed at {due:.0}, and expires at {expiry:.0}"),
        )
    });
    std::iter::once(expired).chain(overdue).collect()
}
