//! The two inventories of a Gardener landscape: its Seeds and its Shoots.

mod issuer;
mod outline;
mod projects;
mod route;
mod seeds;
mod shoots;

pub use issuer::ShootAccess;
pub use seeds::Gardener;
pub use shoots::Shoots;
