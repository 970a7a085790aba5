//! The workers that carry what extension objects say from a seed to the garden.

mod backup;
mod condition;
mod entries;
mod garden;
mod installation_required;
mod objects;
mod shoot_state;

pub use garden::Garden;
pub use installation_required::InstallationRequired;
pub use shoot_state::ShootStateSync;
