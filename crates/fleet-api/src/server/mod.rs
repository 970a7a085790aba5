//! The service on a port: its threads, its connections and its files.

pub mod connection;
pub mod files;
pub mod kubeconfig;
pub mod listener;
mod server_name;
pub mod threads;
mod websocket;
