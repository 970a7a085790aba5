//! Reads of what describes the API: discovery, OpenAPI and a seed's version.

use http::{StatusCode, request::Parts};
use serde_json::json;

use super::{
    discovery,
    objects::{Reader, Record},
    openapi,
};
use crate::protocol::{
    failure::Failure,
    response::{self, Response},
    route::{Document, Route, View},
};

impl Reader {
    pub async fn version_of(&self, seed: &str, record: &mut Record) -> Result<Response, Failure> {
        self.await_catalogs_or_warn(Some(seed), record).await?;
        let connection = self.store.seed(seed).and_then(|seed| seed.connection());
        let connection = connection.ok_or_else(|| Failure::of_seed(seed, "not connected"))?;
        Ok(response::json(StatusCode::OK, &json!(connection.version_info())))
    }

    /// Discovery and OpenAPI.
    pub async fn describe(
        &self,
        head: &Parts,
        view: &View,
        route: &Route,
        record: &mut Record,
    ) -> Result<Response, Failure> {
        self.await_catalogs_or_warn(view.seed(), record).await?;
        if *route == Route::Groups {
            self.store.refresh_catalogs(view.seed()).await;
        }
        let offers = self.store.offers(view.seed());
        let groups = discovery::groups(&self.store, &offers, &self.settings);
        match route {
            Route::OpenApi(Document::Index) => Ok(openapi::index(&groups[..groups.len() - 1])),
            Route::OpenApi(Document::Of { group, version }) => {
                let group = groups
                    .iter()
                    .find(|known| known.name == *group)
                    .ok_or_else(Failure::no_such_path)?;
                self.send_schema(openapi::document(&self.store, &offers, group, version, &head.headers))
                    .await
            }
            Route::OpenApi(Document::Version2) if self.settings.on_demand => {
                self.send_schema(openapi::version_2(&self.store, &offers, &head.headers))
                    .await
            }
            _ => discovery::answer(route, &head.headers, &groups),
        }
    }

    async fn send_schema(
        &self,
        fetch: impl Future<Output = Result<openapi::Document, Failure>>,
    ) -> Result<Response, Failure> {
        let _turn = self.limits.forwards.turn().await?;
        let permit = self.limits.documents.take()?;
        Ok(fetch.await?.send(permit, self.settings.stall_timeout))
    }

    /// kubectl does not show why discovery failed, but it shows warnings.
    async fn await_catalogs_or_warn(&self, seed: Option<&str>, record: &mut Record) -> Result<(), Failure> {
        self.await_catalogs(seed)
            .await
            .inspect_err(|_| record.coverage.extend(self.store.absences(seed)))
    }
}
