//! The objects of one resource at one moment. A clone shares its structure, and so is a free snapshot.

use std::cmp::Ordering;

use imbl::OrdSet;

use crate::Object;

macro_rules! ordered {
    ($name:ident, $first:ident, $second:ident) => {
        #[derive(Clone)]
        pub struct $name(pub Object);

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                self.0
                    .$first()
                    .cmp(other.0.$first())
                    .then_with(|| self.0.$second().cmp(other.0.$second()))
            }
        }
        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }
        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }
        impl Eq for $name {}
    };
}

ordered!(ByKey, key, seed);
ordered!(BySeed, seed, key);

#[derive(Clone, Default)]
pub struct Contents {
    by_key: OrdSet<ByKey>,
    by_seed: OrdSet<BySeed>,
}

impl Contents {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(old) = old {
            self.by_key.remove(&ByKey(old.clone()));
            self.by_seed.remove(&BySeed(old.clone()));
        }
        if let Some(new) = new {
            self.by_key.insert(ByKey(new.clone()));
            self.by_seed.insert(BySeed(new.clone()));
        }
    }

    pub fn get(&self, seed: &str, key: &str) -> Option<&Object> {
        self.by_seed
            .get(&BySeed(Object::probe(key, seed)))
            .map(|entry| &entry.0)
    }

    /// The objects of one seed or of all, by key and then by seed, starting at that `(key, seed)`.
    pub fn scan<'a>(&'a self, seed: Option<&'a str>, from: (&str, &str)) -> Box<dyn Iterator<Item = &'a Object> + 'a> {
        let Some(seed) = seed else {
            return Box::new(
                self.by_key
                    .range(ByKey(Object::probe(from.0, from.1))..)
                    .map(|entry| &entry.0),
            );
        };
        let rest = self
            .by_seed
            .range(BySeed(Object::probe(from.0, seed))..)
            .map(|entry| &entry.0);
        Box::new(rest.take_while(move |object| object.seed() == seed))
    }
}
