//! Many Pods, for the benchmarks.

pub mod generator;
pub mod pods;
