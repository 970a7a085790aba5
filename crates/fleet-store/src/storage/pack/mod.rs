//! Compression of stored objects, in two ways.
//!
//! An object is packed whole, against its resource's dictionary. But the Pods of one workload, or two states of one
//! object, differ in little but ids and times. So one of them becomes a *template*, and the rest store how they differ.

mod dictionary;
mod whole;

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use self::{dictionary::Learner, whole::Whole};

const LEVEL: i32 = 1;
/// Where the dictionary does better than this, a difference would save nothing.
const SMALLEST_TEMPLATE: usize = 450;
/// Each thread keeps one unpacked.
const LARGEST_TEMPLATE: usize = 64 << 10;
const MOST_FAMILIES: usize = 4096;

#[derive(Clone, Default)]
pub enum Packed {
    /// For an object that only stands for a key.
    #[default]
    Nothing,
    Whole(Arc<Whole>),
    Difference {
        template: Arc<Whole>,
        bytes: Box<[u8]>,
        unpacked_len: u32,
    },
}

/// Packs the objects of one resource.
#[derive(Default)]
pub struct Packer {
    learner: Learner,
    /// The latest whole object of each family that was seen lately.
    families: Mutex<HashMap<u64, Weak<Whole>>>,
    template_bytes: Arc<AtomicUsize>,
}

/// Copies packed objects to new memory. Those that shared a template share its copy.
#[derive(Default)]
pub struct Copier(HashMap<usize, Arc<Whole>>);

impl Packed {
    /// What it takes, without its template.
    pub fn size(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Whole(whole) => whole.size(),
            Self::Difference { bytes, .. } => bytes.len(),
        }
    }

    /// Appends the original bytes.
    pub fn unpack(&self, out: &mut Vec<u8>) {
        match self {
            Self::Nothing => {}
            Self::Whole(whole) => whole.unpack(out),
            Self::Difference {
                template,
                bytes,
                unpacked_len,
            } => template.unpack_difference(bytes, *unpacked_len, out),
        }
    }

    fn template(&self) -> Option<Arc<Whole>> {
        match self {
            Self::Whole(whole) | Self::Difference { template: whole, .. } if is_template(whole) => Some(whole.clone()),
            _ => None,
        }
    }
}

impl Packer {
    /// Objects of one `family` are likely to be alike, and so is the object's `former` state.
    pub fn pack(&self, body: &[u8], family: Option<u64>, former: Option<&Packed>) -> Packed {
        let template = former
            .and_then(Packed::template)
            .or_else(|| self.families.lock().get(&family?)?.upgrade());
        if let Some(template) = template
            && body.len() <= LARGEST_TEMPLATE
        {
            let bytes = template.difference_to(body);
            // The template may outlive its own object, so a difference has to be worth that.
            if bytes.len() <= template.size() / 2 {
                template.count_in(&self.template_bytes);
                return Packed::Difference {
                    template,
                    bytes,
                    unpacked_len: short(body.len()),
                };
            }
        }
        let whole = Arc::new(Whole::pack(body, self.learner.dictionary()));
        self.learner.learn_from(&whole);
        if let Some(family) = family
            && is_template(&whole)
        {
            self.offer(family, &whole);
        }
        Packed::Whole(whole)
    }

    /// What the templates take. One whose own object is still stored counts there too.
    pub fn template_bytes(&self) -> usize {
        self.template_bytes.load(Relaxed)
    }

    /// Even a weak reference keeps its place in memory.
    pub fn forget_families(&self) {
        *self.families.lock() = HashMap::new();
    }

    fn offer(&self, family: u64, template: &Arc<Whole>) {
        let mut families = self.families.lock();
        if families.len() >= MOST_FAMILIES {
            families.clear();
        }
        families.insert(family, Arc::downgrade(template));
    }
}

impl Copier {
    /// The originals must outlive the copier, which knows templates by their address.
    pub fn copy(&mut self, packed: &Packed) -> Packed {
        let mut copy = packed.clone();
        if let Packed::Whole(whole) | Packed::Difference { template: whole, .. } = &mut copy {
            let known = self.0.entry(Arc::as_ptr(whole).addr());
            *whole = known.or_insert_with(|| Arc::new(Whole::clone(whole))).clone();
        }
        copy
    }
}

/// The first objects, which had no dictionary, say nothing about how well one does.
fn is_template(whole: &Whole) -> bool {
    whole.has_dictionary() && whole.size() >= SMALLEST_TEMPLATE && whole.unpacked_len() <= LARGEST_TEMPLATE
}

/// A length within an object, which the watch bounds at 16 MiB.
pub fn short(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(seed: u64) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| random.alphanumeric()).take(2000).collect()
    }

    fn unpacked(packed: &Packed) -> String {
        let mut out = b"prefix".to_vec();
        packed.unpack(&mut out);
        String::from_utf8(out).unwrap().strip_prefix("prefix").unwrap().into()
    }

    /// Has a dictionary for `noise(0)`.
    fn trained() -> Packer {
        let packer = Packer::default();
        for number in 0..200 {
            packer.pack(format!("{}{number}", noise(0)).as_bytes(), None, None);
        }
        packer
    }

    #[test]
    fn bodies_of_every_generation_come_back_and_later_ones_are_smaller() {
        let packer = Packer::default();
        let bodies: Vec<_> = (0..1500).map(|number| format!("{}{number}", noise(0))).collect();
        let all: Vec<_> = bodies
            .iter()
            .map(|body| packer.pack(body.as_bytes(), None, None))
            .collect();
        assert_eq!(Vec::from_iter(all.iter().map(unpacked)), bodies);
        assert!(all[1499].size() * 8 < all[0].size());
    }

    #[test]
    fn siblings_share_a_template_which_is_counted_while_any_of_them_lives() {
        let packer = trained();
        let body = |number: u64| format!("{}{number}", noise(1 + number % 2));
        let mut all: Vec<_> = (0..10)
            .map(|n| packer.pack(body(n).as_bytes(), Some(n % 2), None))
            .collect();
        let templates = all[0].size() + all[1].size();
        all.drain(..2);
        assert!(all.iter().all(|sibling| sibling.size() < 50));
        assert_eq!(packer.template_bytes(), templates);

        let mut copier = Copier::default();
        let copies: Vec<_> = all.iter().map(|packed| copier.copy(packed)).collect();
        drop((copier, all));
        assert_eq!(packer.template_bytes(), templates);
        assert_eq!(
            Vec::from_iter(copies.iter().map(unpacked)),
            Vec::from_iter((2..10).map(body))
        );
        drop(copies);
        // The learner may hold a template as a sample.
        let total = packer.template_bytes.clone();
        drop(packer);
        assert_eq!(total.load(Relaxed), 0);
    }

    #[test]
    fn a_new_state_is_a_difference_only_if_it_is_like_the_former() {
        let packer = trained();
        let first = packer.pack(noise(1).as_bytes(), None, None);
        for (body, is_alike) in [(noise(1) + "!", true), (noise(2), false), (String::new(), true)] {
            let next = packer.pack(body.as_bytes(), None, Some(&first));
            assert_eq!(matches!(next, Packed::Difference { .. }), is_alike);
            assert_eq!(unpacked(&next), body);
        }
    }
}
