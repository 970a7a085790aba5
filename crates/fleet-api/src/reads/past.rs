//! Reads of the past: `/at/TIME`, and the recorded changes of a resource.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{
    OverBudget, Selection,
    past::{ChangeQuery, Moment},
};
use seedlet_text::describe;
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use super::{objects::Reader, recent_lists::RecentLists, warm_up::WarmUp};
use crate::{
    ServiceSettings,
    protocol::{
        failure::Failure,
        response::{self, Response},
    },
};

const MOST_MOMENTS: usize = 8;
/// As long as the state behind a page is kept.
const IDLE: Duration = Duration::from_secs(120);

/// The times that have lately been read, each with its last use. The pages of a list must come from one store.
#[derive(Default)]
pub struct Moments(Mutex<Vec<(Arc<Reader>, Instant)>>);

pub fn parse_time(text: &str) -> Result<Timestamp, Failure> {
    let time = percent_decode_str(text).decode_utf8_lossy().parse::<Timestamp>();
    let time =
        time.map_err(|_| Failure::bad_request(format!("expected a time such as 2026-12-29T14:05:00Z, not {text:?}")))?;
    if time > Timestamp::now() + Duration::from_secs(1) {
        return Err(Failure::bad_request(format!("{time} is in the future")));
    }
    Ok(time)
}

fn failure(error: &anyhow::Error) -> Failure {
    let code = if error.is::<OverBudget>() {
        StatusCode::INSUFFICIENT_STORAGE
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    Failure::new(code, describe(error.as_ref()))
}

impl Moments {
    pub async fn reader(&self, present: &Reader, time: Timestamp) -> Result<Arc<Reader>, Failure> {
        if present.store.archive().is_none() {
            return Err(Failure::bad_request(
                "this fleet has no history; set history.path, or pass --history",
            ));
        }
        let mut known = self.0.lock().await;
        let is_it = |(reader, _): &(Arc<Reader>, Instant)| reader.past.as_ref().is_some_and(|past| past.time() == time);
        let reader = match known.iter().position(is_it) {
            Some(place) => known.remove(place).0,
            None => Arc::new(present.at(time).await?),
        };
        // Together they get what one may take.
        let bytes = |known: &[(Arc<Reader>, Instant)]| {
            known
                .iter()
                .filter_map(|(one, _)| Some(one.past.as_ref()?.bytes()))
                .sum::<usize>()
        };
        while known.len() >= MOST_MOMENTS || bytes(&known) > present.store.budget() {
            known.remove(0);
        }
        known.push((reader.clone(), Instant::now()));
        Ok(reader)
    }

    pub async fn drop_unused(&self) {
        self.0.lock().await.retain(|(_, used)| used.elapsed() < IDLE);
    }
}

impl Reader {
    async fn at(&self, time: Timestamp) -> Result<Self, Failure> {
        let (store, on_demand) = (self.store.clone(), self.settings.on_demand);
        let moment = self
            .limits
            .scan(move |_| store.at(time, on_demand))
            .await?
            .map_err(|error| failure(&error))?;
        if moment.store().seeds().is_empty() {
            return Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the history has no seed at {time}"),
            ));
        }
        Ok(Self {
            store: moment.store().clone(),
            settings: ServiceSettings {
                on_demand: false,
                logs: false,
                ..self.settings.clone()
            },
            warm_up: WarmUp::over(),
            limits: self.limits.clone(),
            recent_lists: RecentLists::default(),
            past: Some(moment.into()),
        })
    }

    pub(crate) async fn load(
        &self,
        moment: &Arc<Moment>,
        resource: &Resource,
        selection: &Selection,
    ) -> Result<(), Failure> {
        let (moment, resource, selection) = (moment.clone(), resource.clone(), selection.clone());
        self.limits
            .scan(move |_| moment.load(&resource, &selection))
            .await?
            .map_err(|error| failure(&error))
    }

    /// Without a history it has no seeds, so that a client can go on to ask the objects.
    pub(crate) async fn changes(
        &self,
        resource: &Resource,
        selection: &Selection,
        query: ChangeQuery,
    ) -> Result<Response, Failure> {
        let store = self.past.as_ref().map_or(&self.store, |past| past.present()).clone();
        let (resource, selection) = (resource.clone(), selection.clone());
        // The past has only the kinds that its reader may see.
        let on_demand = self.settings.on_demand || self.past.is_some();
        let read = move |_| match store.archive() {
            Some(_) => store.changes(&resource, &selection, &query, on_demand),
            None => Ok(seedlet_fleet_store::past::ChangePage::default()),
        };
        let page = self.limits.scan(read).await?.map_err(|error| failure(&error))?;
        let next = page.next.map(|(object, row)| format!("{object}.{row}"));
        let list = json!({"kind": "ChangeList", "next": next, "seeds": page.seeds, "items": page.changes});
        Ok(response::json(StatusCode::OK, &list))
    }
}
