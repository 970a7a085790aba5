//! An object that is compressed on its own, and may be the template of others.

use std::{
    cell::RefCell,
    io::Cursor,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use zstd::zstd_safe::{CCtx, DCtx, DDict, SafeResult, compress_bound};

use super::{LEVEL, dictionary::Dictionary, short};

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
    /// The template last used, unpacked. Its siblings sort together, so they come one after the other.
    static TEMPLATE: RefCell<(Weak<Whole>, Vec<u8>)> = RefCell::default();
}

pub struct Whole {
    bytes: Box<[u8]>,
    dictionary: Option<Arc<DDict<'static>>>,
    unpacked_len: u32,
    /// Set once it is a template: the total that includes its size.
    counted_in: OnceLock<Arc<AtomicUsize>>,
}

impl Whole {
    pub fn pack(body: &[u8], dictionary: Option<Dictionary>) -> Self {
        let bytes = compress(body, |context, out| match &dictionary {
            Some(dictionary) => context.compress_using_cdict(out, body, &dictionary.for_packing),
            None => context.compress(out, body, LEVEL),
        });
        let dictionary = dictionary.map(|dictionary| dictionary.for_unpacking);
        Self {
            bytes,
            dictionary,
            unpacked_len: short(body.len()),
            counted_in: OnceLock::new(),
        }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }

    pub fn unpacked_len(&self) -> usize {
        self.unpacked_len as usize
    }

    pub fn has_dictionary(&self) -> bool {
        self.dictionary.is_some()
    }

    /// Appends the original bytes.
    pub fn unpack(&self, out: &mut Vec<u8>) {
        decompress(self.unpacked_len, out, |context, out| match &self.dictionary {
            Some(dictionary) => context.decompress_using_ddict(out, &self.bytes, dictionary),
            None => context.decompress(out, &self.bytes),
        });
    }

    /// How `body` differs from this.
    pub fn difference_to(self: &Arc<Self>, body: &[u8]) -> Box<[u8]> {
        self.with_unpacked(|template| {
            compress(body, |context, out| {
                context.compress_using_dict(out, body, template, LEVEL)
            })
        })
    }

    /// Appends the `length` bytes that `difference` was made from.
    pub fn unpack_difference(self: &Arc<Self>, difference: &[u8], length: u32, out: &mut Vec<u8>) {
        self.with_unpacked(|template| {
            decompress(length, out, |context, out| {
                context.decompress_using_dict(out, difference, template)
            });
        });
    }

    /// Adds its size to `total`, once, until it is dropped.
    pub fn count_in(&self, total: &Arc<AtomicUsize>) {
        self.counted_in.get_or_init(|| {
            total.fetch_add(self.size(), Relaxed);
            total.clone()
        });
    }

    fn with_unpacked<T>(self: &Arc<Self>, work: impl FnOnce(&[u8]) -> T) -> T {
        TEMPLATE.with_borrow_mut(|(last, unpacked)| {
            if last.as_ptr() != Arc::as_ptr(self) {
                unpacked.clear();
                self.unpack(unpacked);
                *last = Arc::downgrade(self);
            }
            work(unpacked)
        })
    }
}

impl Clone for Whole {
    fn clone(&self) -> Self {
        let copy = Self {
            bytes: self.bytes.clone(),
            dictionary: self.dictionary.clone(),
            unpacked_len: self.unpacked_len,
            counted_in: OnceLock::new(),
        };
        if let Some(total) = self.counted_in.get() {
            copy.count_in(total);
        }
        copy
    }
}

impl Drop for Whole {
    fn drop(&mut self) {
        if let Some(total) = self.counted_in.get() {
            total.fetch_sub(self.size(), Relaxed);
        }
    }
}

fn compress(body: &[u8], call: impl FnOnce(&mut CCtx, &mut Vec<u8>) -> SafeResult) -> Box<[u8]> {
    let mut out = Vec::with_capacity(compress_bound(body.len()));
    COMPRESSOR
        .with_borrow_mut(|context| call(context, &mut out))
        .expect("the buffer has room for the worst case");
    out[..].into()
}

fn decompress(length: u32, out: &mut Vec<u8>, call: impl FnOnce(&mut DCtx, &mut Cursor<&mut Vec<u8>>) -> SafeResult) {
    out.reserve(length as usize);
    let end = out.len() as u64;
    let mut out = Cursor::new(out);
    out.set_position(end);
    DECOMPRESSOR
        .with_borrow_mut(|context| call(context, &mut out))
        .expect("what we compressed decompresses");
}
