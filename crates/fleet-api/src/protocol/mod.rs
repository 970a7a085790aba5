//! Kubernetes' read protocol: paths, parameters, selectors, and the forms of an answer.

pub mod encode;
pub mod failure;
pub mod fields;
pub mod options;
pub mod response;
pub mod route;
pub mod self_review;
pub mod table;
pub mod twins;
