//! What the client map asks of the seeds.

use std::collections::HashMap;

use anyhow::Context;
use parking_lot::Mutex;
use seedlet_client_map::{
    Credentials, Factory,
    provider::{DynProvider, Provider},
};
use seedlet_pacing::InFlight;

use crate::{SeedHandle, status::Phase};

/// Each seed that is to be dialled, with where its credentials come from.
#[derive(Default)]
pub struct Providers(Mutex<HashMap<String, (SeedHandle, DynProvider)>>);

impl Providers {
    pub fn set(&self, seed: &SeedHandle, provider: &DynProvider) {
        self.0
            .lock()
            .insert(seed.name().into(), (seed.clone(), provider.clone()));
    }

    fn get(&self, seed: &str) -> Option<(SeedHandle, DynProvider)> {
        self.0.lock().get(seed).cloned()
    }
}

impl Factory<String> for Providers {
    async fn credentials(&self, seed: &String) -> anyhow::Result<Credentials> {
        let (_, provider) = self.get(seed).context("the seed is gone")?;
        provider.credentials().await
    }

    async fn turn(&self, seed: &String) -> Option<InFlight> {
        let (_, provider) = self.get(seed)?;
        provider.turn().await
    }

    /// One that has failed stays `Unreachable` until it has connected.
    fn queued(&self, seed: &String, is_queued: bool) {
        if let Some((handle, _)) = self.get(seed).filter(|(handle, _)| !handle.has_answered()) {
            let phase = if is_queued { Phase::Queued } else { Phase::Connecting };
            handle.update(|state| state.stage = (phase, String::new()));
        }
    }

    fn name(&self, seed: &String) -> Option<String> {
        Some(seed.clone())
    }

    fn forget(&self, seed: &String) {
        self.0.lock().remove(seed);
    }
}
