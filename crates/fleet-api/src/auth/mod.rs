//! Who is asking, and whether they may.

pub mod access;
pub mod identity;
pub mod revocation;
