//! Which seeds are one cluster.

use std::collections::{BTreeMap, HashMap};

use seedlet_supervisor::status::Phase;

use crate::Store;

impl Store {
    /// Each seed that shows what another does, with the name of that one. Only a connection can tell.
    ///
    /// The one that stands for a cluster is reachable and may read its uid, if any of them is and may.
    pub fn aliases(&self) -> BTreeMap<String, String> {
        if let Some(recorded) = self.0.recorded_aliases.get() {
            return recorded.clone();
        }
        let connected = self.seeds().into_iter().filter_map(|seed| {
            let is_unreachable = seed.phase().0 == Phase::Unreachable;
            Some((seed.connection()?, seed.description(), is_unreachable))
        });
        let mut connected = Vec::from_iter(connected);
        connected
            .sort_by_key(|(connection, _, is_unreachable)| (*is_unreachable, connection.cluster_id().uid().is_none()));

        let mut aliases = BTreeMap::<String, String>::new();
        let mut by_uid = HashMap::new();
        for (place, (connection, seed, _)) in connected.iter().enumerate() {
            let id = connection.cluster_id();
            let first = match id.uid() {
                Some(uid) => Some(*by_uid.entry((uid, seed.namespaces())).or_insert(seed)),
                None => connected[..place].iter().find_map(|(other, first, _)| {
                    (other.cluster_id().is_same(id) && first.namespaces() == seed.namespaces()).then_some(first)
                }),
            };
            if let Some(first) = first.map(|first| first.name()).filter(|first| *first != seed.name()) {
                let first = aliases.get(first).map_or(first, String::as_str).to_owned();
                aliases.insert(seed.name().into(), first);
            }
        }
        aliases
    }
}
