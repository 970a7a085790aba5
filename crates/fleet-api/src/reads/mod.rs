//! The answers to requests that are authorised.

pub mod discovery;
mod documents;
pub mod limits;
pub mod list;
pub mod logs;
pub mod objects;
pub mod openapi;
pub mod past;
pub mod recent_lists;
pub mod rights;
pub mod statistics;
pub mod warm_up;
pub mod warnings;
pub mod watch;
