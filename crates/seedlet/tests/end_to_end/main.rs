//! The real binary against real API servers. It is one test program, since each takes long to link.
//!
//! A test that expects nothing to happen first waits for something later to happen.

mod admin_port;
mod admission;
mod answers;
mod applying;
mod changes;
mod cli;
mod controllers;
mod deploy;
mod dry_run;
mod each;
mod each_safety;
mod examples;
mod fleet;
mod format_1;
mod format_2;
mod format_3;
mod frugality;
mod history;
mod incidents;
mod inventories;
mod kubeconfig_forms;
mod leaving;
mod lifecycle;
mod logins;
mod mcp;
mod network;
mod observer;
mod operating;
mod outages;
mod policy;
mod programs;
mod questions;
mod replicas;
mod required;
mod setup;
mod shoot_state;
mod shoots;
mod sources;
mod waves;
