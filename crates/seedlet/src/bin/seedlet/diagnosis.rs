//! The diagnosis that a fleet serves as `problems.fleet.seedlet.dev`.

use seedlet::{
    fleet_api::{FleetService, ServiceSettings},
    fleet_store::Store,
    kube,
    supervisor::Status,
};
use seedlet_questions::{
    Client, Scope,
    problems::{Monitor, Options},
};

/// It reads through a service of its own, which caches on demand whatever the readers on the port may.
pub fn monitor(store: &Store, status: Status, options: Options) -> Monitor {
    let settings = ServiceSettings {
        on_demand: true,
        ..ServiceSettings::default()
    };
    let service = FleetService::new(store.clone(), status, settings);
    let client = Client::new(kube::Client::new(service, "default"));
    Monitor::new(store, client, Scope::default(), options)
}
