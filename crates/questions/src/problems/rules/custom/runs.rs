//! Objects that run once, such as backups and pipelines. A later success of the same series makes a failure history.

use std::sync::Arc;

use jiff::Timestamp;

use crate::problems::{
    Cause,
    facts::{Fact, Subject, Symptom},
    object::{Object, time},
};

const ENDS: [&str; 4] = ["completionTime", "completionTimestamp", "failureTime", "finishedAt"];

pub fn failure(object: &Object, symptom: Symptom) -> Fact {
    let Some(ended) = ended(object) else {
        return Fact::Symptom(object.subject(), symptom);
    };
    let subject = series(object).unwrap_or_else(|| object.subject());
    Fact::Symptom(subject, Symptom::new(Cause::JobFailed, Some(ended), symptom.reason))
}

pub fn success(object: &Object) -> Option<Fact> {
    Some(Fact::Success(series(object)?, ended(object).or(object.created())))
}

fn ended(object: &Object) -> Option<Timestamp> {
    ENDS.iter().find_map(|field| time(&object.status[field]))
}

/// Its runs have generated names, or end in a number.
fn series(object: &Object) -> Option<Arc<Subject>> {
    let mut subject = Arc::into_inner(object.subject())?;
    if !subject.owner.ends_with('*') {
        let (stem, number) = subject.owner.rsplit_once('-')?;
        number.parse::<u64>().ok()?;
        subject.owner = format!("{stem}-*");
    }
    Some(subject.into())
}
