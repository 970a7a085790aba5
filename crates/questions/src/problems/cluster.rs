//! The facts of one seed, arranged for the rules that link them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use super::{
    clock::Clock,
    facts::{Event, Fact, Key, Subject},
    rules::{pods::Outline, services::Service, workloads::Workload},
};

/// A namespace and a label selector.
pub type PodQuery = (String, String);

/// What is known of one seed.
#[derive(Default)]
pub struct Knowledge {
    /// By resource, and then by namespace.
    pub facts: BTreeMap<String, BTreeMap<String, Vec<Fact>>>,
    /// The resources whose objects have all been read, so that one which is not among them does not exist.
    pub whole: BTreeSet<String>,
    /// The Pods that match, or some if there is no selector. None if they could not be read.
    pub pods: HashMap<PodQuery, Option<Vec<Outline>>>,
    /// A Lease that was current then says nothing about now.
    pub leases_read: jiff::Timestamp,
}

pub struct Cluster<'a> {
    pub clock: &'a Clock,
    knowledge: &'a Knowledge,
    /// The one that was read, if not all were.
    namespace: Option<&'a str>,
    names: HashSet<(&'a str, &'a str, &'a str)>,
    /// By namespace.
    workloads: HashMap<&'a str, Vec<&'a Workload>>,
    services: HashMap<&'a Key, &'a Service>,
    /// By kind, namespace and name.
    events: HashMap<[&'a str; 3], Vec<&'a Event>>,
    wants: RefCell<Wants>,
}

/// What the rules have asked for, and should be read before their findings are believed.
#[derive(Default)]
pub struct Wants {
    pub pods: BTreeSet<PodQuery>,
    /// Each resource and namespace in which an object was missed.
    pub missed: BTreeSet<(String, String)>,
}

impl Knowledge {
    pub fn all(&self) -> impl Iterator<Item = &Fact> {
        self.facts.values().flat_map(BTreeMap::values).flatten()
    }
}

impl<'a> Cluster<'a> {
    pub fn new(knowledge: &'a Knowledge, namespace: Option<&'a str>, clock: &'a Clock) -> Self {
        let mut cluster = Self {
            clock,
            knowledge,
            namespace,
            names: HashSet::new(),
            workloads: HashMap::new(),
            services: HashMap::new(),
            events: HashMap::new(),
            wants: RefCell::default(),
        };
        for (resource, by_namespace) in &knowledge.facts {
            for (namespace, facts) in by_namespace {
                for fact in facts {
                    cluster.index(resource, namespace, fact);
                }
            }
        }
        cluster
    }

    fn index(&mut self, resource: &'a str, namespace: &'a str, fact: &'a Fact) {
        match fact {
            Fact::Exists(name) => drop(self.names.insert((resource, namespace, name))),
            Fact::Workload(workload) => self.workloads.entry(namespace).or_default().push(workload),
            Fact::Service(service) => drop(self.services.insert(&service.subject.key, service)),
            Fact::Event(event) => {
                let about = [&event.kind, &event.namespace, &event.name].map(String::as_str);
                self.events.entry(about).or_default().push(event);
            }
            _ => {}
        }
    }

    pub fn into_wants(self) -> Wants {
        self.wants.into_inner()
    }

    pub fn facts(&self) -> impl Iterator<Item = &'a Fact> + use<'a> {
        self.knowledge.all()
    }

    pub fn leases_read(&self) -> jiff::Timestamp {
        self.knowledge.leases_read
    }

    pub fn workloads(&self, namespace: &str) -> &[&'a Workload] {
        self.workloads.get(namespace).map_or(&[], Vec::as_slice)
    }

    pub fn service(&self, key: &Key) -> Option<&'a Service> {
        self.services.get(key).copied()
    }

    pub fn has(&self, key: &Key) -> bool {
        self.names.contains(&(&key.resource, &key.namespace, &key.name))
    }

    /// Whether it is certain that there is no such object.
    pub fn lacks(&self, key: &Key) -> bool {
        let Key {
            resource, namespace, ..
        } = key;
        let is_missing = self.knowledge.whole.contains(resource) && self.has_read(namespace) && !self.has(key);
        if is_missing {
            self.wants
                .borrow_mut()
                .missed
                .insert((resource.clone(), namespace.clone()));
        }
        is_missing
    }

    /// None while they are not known.
    pub fn pods(&self, namespace: &str, selector: &str) -> Option<&'a [Outline]> {
        let query = (namespace.into(), selector.into());
        let known = self.knowledge.pods.get(&query);
        if known.is_none() && self.has_read(namespace) {
            self.wants.borrow_mut().pods.insert(query);
        }
        known?.as_deref()
    }

    /// The latest about an object, of those whose reason passes `fits`.
    pub fn event(&self, subject: &Subject, fits: impl Fn(&str) -> bool) -> Option<&'a Event> {
        let Key { namespace, name, .. } = &subject.key;
        let events = self.events.get(&[&subject.kind, namespace, name].map(String::as_str))?;
        // Another uid is an earlier object of the name. A kubelet gives its Node's name for the uid.
        let is_about_it = |event: &&&Event| ["", &subject.uid, name].contains(&event.uid.as_str());
        let fitting = events.iter().filter(is_about_it).filter(|event| fits(&event.reason));
        fitting.max_by_key(|event| event.at).copied()
    }

    fn has_read(&self, namespace: &str) -> bool {
        namespace.is_empty() || self.namespace.is_none_or(|only| only == namespace)
    }
}
