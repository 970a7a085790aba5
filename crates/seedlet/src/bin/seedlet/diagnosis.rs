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

pub fn monitor(store: &Store, status: Status, options: Options) -> Monitor {
    Monitor::new(store, client_of(service(store, status)), Scope::default(), options)
}

/// For this process's own questions. It caches on demand, whatever the readers on the port may.
pub fn service(store: &Store, status: Status) -> FleetService {
    let settings = ServiceSettings {
        on_demand: true,
        logs: true,
        ..ServiceSettings::default()
    };
    FleetService::new(store.clone(), status, settings)
}

pub fn client_of(service: FleetService) -> Client {
    Client::new(kube::Client::new(service, "default"))
}
