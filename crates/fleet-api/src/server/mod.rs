//! The service on a port: its threads, its connections and its files.

pub mod connection;
pub mod files;
pub mod kubeconfig;
pub mod listener;
pub mod threads;
