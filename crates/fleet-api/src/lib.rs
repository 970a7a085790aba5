//! A [`Store`](seedlet_fleet_store::Store) served as one read-only Kubernetes API, for kubectl, k9s and informers.
//!
//! | Path | View |
//! |---|---|
//! | `/` | all seeds merged, under their real names |
//! | `/seeds/NAME` | one seed |
//! | `/qualified` | all seeds, with each name made unique as `NAME.SEED` |
//! | `/unique` | all seeds, with each namespace made unique as `NAMESPACE.SEED` |
//!
//! [`FleetService`] answers requests, and [`FleetApi`] puts it on a port, where it always speaks TLS and always
//! authenticates. Each folder uses only those before it: `protocol`, `auth`, `reads`, then `service` and `server`.
//! This crate does not know how the store is filled.

mod auth;
mod protocol;
mod reads;
mod server;
mod service;
mod settings;

pub use reads::statistics::Statistics;
pub use server::{kubeconfig::views_in, listener::FleetApi};
pub use service::FleetService;
pub use settings::{ApiSettings, CertificateFiles, ServiceSettings};
