//! Compression against a dictionary per resource. Objects of one kind are mostly the same words.

use std::{cell::RefCell, io::Cursor, sync::Arc};

use parking_lot::Mutex;
use zstd::zstd_safe::{CCtx, CDict, DCtx, DDict, compress_bound};

const LEVEL: i32 = 1;
const DICTIONARY_BYTES: usize = 32 << 10;
const SAMPLES: usize = 128;
/// Enough of an object to learn from.
const SAMPLE_BYTES: usize = 8 << 10;
/// The first dictionary comes early, from objects that sort together. Later ones see more of the fleet.
const STRIDE_GROWTH: u64 = 8;
const LONGEST_STRIDE: u64 = 512;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

#[derive(Clone, Default)]
pub struct Packed {
    bytes: Box<[u8]>,
    dictionary: Option<Arc<DDict<'static>>>,
    len: u32,
}

impl Packed {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Appends the original bytes.
    pub fn unpack(&self, out: &mut Vec<u8>) {
        out.reserve(self.len as usize);
        let end = out.len() as u64;
        let mut out = Cursor::new(out);
        out.set_position(end);
        let unpacked = DECOMPRESSOR.with_borrow_mut(|context| match &self.dictionary {
            Some(dictionary) => context.decompress_using_ddict(&mut out, &self.bytes, dictionary),
            None => context.decompress(&mut out, &self.bytes),
        });
        unpacked.expect("what we compressed decompresses");
    }
}

/// A length within an object, which the watch bounds at 16 MiB.
pub fn short(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}

#[derive(Default)]
pub struct Packer(Mutex<Learning>);

#[derive(Default)]
struct Learning {
    dictionary: Option<(Arc<CDict<'static>>, Arc<DDict<'static>>)>,
    /// Compressed, since they may wait for hours.
    samples: Vec<Packed>,
    seen: u64,
    stride: u64,
}

impl Packer {
    pub fn pack(&self, body: &[u8]) -> Packed {
        let dictionary = self.0.lock().dictionary.clone();
        let mut bytes = Vec::with_capacity(compress_bound(body.len()));
        let compressed = COMPRESSOR.with_borrow_mut(|context| match &dictionary {
            Some((dictionary, _)) => context.compress_using_cdict(&mut bytes, body, dictionary),
            None => context.compress(&mut bytes, body, LEVEL),
        });
        compressed.expect("the buffer has room for the worst case");
        let packed = Packed { bytes: bytes[..].into(), dictionary: dictionary.map(|(_, d)| d), len: short(body.len()) };
        self.learn(&packed);
        packed
    }

    fn learn(&self, packed: &Packed) {
        let mut learning = self.0.lock();
        learning.seen += 1;
        if learning.seen.is_multiple_of(learning.stride.max(1)) && packed.size() <= SAMPLE_BYTES {
            learning.samples.push(packed.clone());
        }
        if learning.samples.len() < SAMPLES {
            return;
        }
        learning.stride = (learning.stride.max(1) * STRIDE_GROWTH).min(LONGEST_STRIDE);
        let samples = std::mem::take(&mut learning.samples);
        drop(learning);
        let mut text = Vec::new();
        let mut sizes = Vec::new();
        for sample in samples {
            let start = text.len();
            sample.unpack(&mut text);
            text.truncate(start + SAMPLE_BYTES);
            sizes.push(text.len() - start);
        }
        // Training fails on samples that are too few or too small, which then need no dictionary.
        if let Ok(trained) = zstd::dict::from_continuous(&text, &sizes, DICTIONARY_BYTES) {
            self.0.lock().dictionary = Some((CDict::create(&trained, LEVEL).into(), DDict::create(&trained).into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_of_every_generation_come_back_and_later_ones_are_smaller() {
        let packer = Packer::default();
        let mut random = fastrand::Rng::with_seed(1);
        let words: String = std::iter::repeat_with(|| random.alphanumeric()).take(2000).collect();
        let bodies: Vec<_> = (0..1500).map(|n| format!("{words}{n}")).collect();
        let all: Vec<_> = bodies.iter().map(|body| packer.pack(body.as_bytes())).collect();
        for (body, packed) in bodies.iter().zip(&all) {
            let mut out = b"prefix".to_vec();
            packed.unpack(&mut out);
            assert_eq!(out, format!("prefix{body}").into_bytes());
        }
        assert!(all[1499].size() * 10 < all[0].size());
    }
}
