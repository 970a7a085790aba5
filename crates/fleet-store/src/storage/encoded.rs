//! The JSON of the latest changes, so that many watchers of one change encode it once.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use parking_lot::RwLock;

use crate::{Collection, Object, Version};

/// Watchers that keep up are closer together than this.
const MOST_OBJECTS: usize = 128;
const LARGEST_OBJECT: usize = 32 << 10;

/// The newest is last.
#[derive(Default)]
pub struct Encoded(RwLock<VecDeque<EncodedObject>>);

struct EncodedObject {
    /// No two objects of a collection have the same.
    version: Version,
    variant: u64,
    json: Arc<[u8]>,
}

impl Encoded {
    pub fn clear(&self) {
        *self.0.write() = VecDeque::new();
    }

    fn find(&self, version: Version, variant: u64) -> Option<Arc<[u8]>> {
        let entries = self.0.read();
        let found = entries
            .iter()
            .rev()
            .find(|entry| entry.version == version && entry.variant == variant)?;
        Some(found.json.clone())
    }

    fn keep(&self, entry: EncodedObject) {
        let mut entries = self.0.write();
        if entries.len() >= MOST_OBJECTS {
            entries.pop_front();
        }
        entries.push_back(entry);
    }
}

impl Collection {
    /// Appends what `write` makes of one of its objects, unless another watcher has just done that work.
    ///
    /// `variant` is all that the output depends on beside the object.
    pub fn write_for_watchers(
        &self,
        object: &Object,
        variant: impl Hash,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let variant = BuildHasherDefault::<DefaultHasher>::new().hash_one(variant);
        let version = object.version();
        if let Some(json) = self.0.encoded.find(version, variant) {
            out.extend_from_slice(&json);
            return;
        }
        let start = out.len();
        write(out);
        let has_other_watchers = self.0.changed.receiver_count() > 1;
        if has_other_watchers && out.len() - start <= LARGEST_OBJECT {
            self.0.encoded.keep(EncodedObject {
                version,
                variant,
                json: out[start..].into(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use seedlet_client_map::discovery::Resource;

    use super::*;
    use crate::{Form, Selection, intake::shape::Shaper, storage::object::Origin};

    #[test]
    fn watchers_share_the_json_of_one_object_in_one_form() {
        let collection = Collection::new(Resource::default(), Arc::default(), 10);
        for seed in ["a", "b"] {
            let origin = Origin::new(seed, Arc::default(), &Arc::default(), Arc::default());
            collection.apply(
                &origin,
                "n/x".into(),
                &Shaper::default().shape("{}", None, seed).unwrap(),
            );
        }
        let now = collection.0.clock.now();
        let _watches = [(); 2].map(|()| collection.watch(Selection::default(), now).unwrap());
        let forms = [
            Form::default(),
            Form {
                qualified: true,
                ..Form::default()
            },
            Form::default(),
        ];
        for object in collection.list(&Selection::default()) {
            for form in forms {
                let mut shared = Vec::new();
                let mut own = Vec::new();
                collection.write_for_watchers(&object, form, &mut shared, |out| object.write_json(form, out));
                object.write_json(form, &mut own);
                assert_eq!(shared, own);
            }
        }
        assert_eq!(collection.0.encoded.0.read().len(), 4);
    }
}
