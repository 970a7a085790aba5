//! A [`Store`](seedlet_fleet_store::Store) served as one read-only Kubernetes API, for kubectl, k9s and informers.
//!
//! | Path | View |
//! |---|---|
//! | `/` | all seeds merged, under their real names |
//! | `/seeds/NAME` | one seed |
//! | `/qualified` | all seeds, with each name made unique as `NAME.SEED` |
//! | `/unique` | all seeds, with each namespace made unique as `NAMESPACE.SEED` |
//!
//! It always speaks TLS and always authenticates. This crate does not know how the store is filled.

mod access;
mod connection;
mod discovery;
mod encode;
mod failure;
mod fields;
mod files;
mod handler;
mod identity;
mod kubeconfig;
mod limits;
mod logs;
mod objects;
mod openapi;
mod options;
mod parking;
mod read;
mod response;
mod revocation;
mod route;
mod self_review;
mod server;
mod settings;
mod table;
mod threads;
mod twins;
mod warm_up;
mod watch;

pub use kubeconfig::views_in;
pub use server::{FleetApi, Statistics};
pub use settings::{ApiSettings, CertificateFiles};
