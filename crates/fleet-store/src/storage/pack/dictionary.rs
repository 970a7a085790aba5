//! A dictionary per resource, learnt from its objects. Objects of one kind are mostly the same words.

use std::sync::Arc;

use parking_lot::Mutex;
use zstd::zstd_safe::{CDict, DDict};

use super::{LEVEL, whole::Whole};

const DICTIONARY_BYTES: usize = 32 << 10;
const SAMPLES: usize = 128;
/// Enough of an object to learn from.
const SAMPLE_BYTES: usize = 8 << 10;
/// The first dictionary comes early, from objects that sort together. Later ones see more of the fleet.
const STRIDE_GROWTH: u64 = 8;
const LONGEST_STRIDE: u64 = 512;

#[derive(Clone)]
pub struct Dictionary {
    pub for_packing: Arc<CDict<'static>>,
    /// Lives as long as any object that needs it.
    pub for_unpacking: Arc<DDict<'static>>,
}

#[derive(Default)]
pub struct Learner(Mutex<State>);

#[derive(Default)]
struct State {
    dictionary: Option<Dictionary>,
    /// Compressed, since they may wait for hours.
    samples: Vec<Arc<Whole>>,
    seen: u64,
    /// Every so many objects is a sample.
    stride: u64,
}

impl Learner {
    pub fn dictionary(&self) -> Option<Dictionary> {
        self.0.lock().dictionary.clone()
    }

    pub fn learn_from(&self, object: &Arc<Whole>) {
        let mut state = self.0.lock();
        state.seen += 1;
        if state.seen.is_multiple_of(state.stride.max(1)) && object.size() <= SAMPLE_BYTES {
            state.samples.push(object.clone());
        }
        if state.samples.len() < SAMPLES {
            return;
        }
        state.stride = (state.stride.max(1) * STRIDE_GROWTH).min(LONGEST_STRIDE);
        let samples = std::mem::take(&mut state.samples);
        drop(state);
        if let Some(trained) = train(&samples) {
            self.0.lock().dictionary = Some(trained);
        }
    }
}

/// None for samples that are too few or too small, which then need no dictionary.
fn train(samples: &[Arc<Whole>]) -> Option<Dictionary> {
    let mut text = Vec::new();
    let mut sizes = Vec::new();
    for sample in samples {
        let start = text.len();
        sample.unpack(&mut text);
        text.truncate(start + SAMPLE_BYTES);
        sizes.push(text.len() - start);
    }
    let trained = zstd::dict::from_continuous(&text, &sizes, DICTIONARY_BYTES).ok()?;
    Some(Dictionary {
        for_packing: CDict::create(&trained, LEVEL).into(),
        for_unpacking: DDict::create(&trained).into(),
    })
}
