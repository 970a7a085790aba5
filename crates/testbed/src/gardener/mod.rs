//! Stand-ins for Gardener: its kinds, objects of them, and a garden.

pub mod crds;
pub mod fixtures;
pub mod landscape;
