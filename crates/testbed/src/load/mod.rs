//! Many Pods and many seeds, for the benchmarks.

pub mod generator;
pub mod pods;
pub mod replay;
