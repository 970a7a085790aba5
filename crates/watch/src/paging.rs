//! How many objects to ask for, so that a page has about the same number of bytes whatever the kind.

/// Before any size is known. Servers compress only above 128 KiB, and this many Pods are above it.
const FIRST_LIMIT: usize = 100;
const LARGEST_LIMIT: usize = 1000;
const USUAL_BYTES: usize = 4 << 20;
const FEWEST_BYTES: usize = 256 << 10;

pub struct PageSize {
    wanted_bytes: usize,
    limit: usize,
}

impl Default for PageSize {
    fn default() -> Self {
        Self {
            wanted_bytes: USUAL_BYTES,
            limit: FIRST_LIMIT,
        }
    }
}

impl PageSize {
    /// The limit for the next page. It takes in a small rest, which would come uncompressed as a page of its own.
    pub fn limit(&self, remaining: Option<usize>) -> usize {
        match remaining {
            Some(remaining) if remaining <= self.limit + self.limit / 4 => self.limit.max(remaining),
            _ => self.limit,
        }
    }

    pub fn note_page(&mut self, objects: usize, bytes: usize) {
        if let Some(average) = bytes.checked_div(objects) {
            self.limit = (self.wanted_bytes / average.max(1)).clamp(1, LARGEST_LIMIT);
        }
    }

    /// Aims at half of what got through. A server gives up on an answer after a minute, however slow the link is.
    pub fn note_broken_page(&mut self, objects: usize, bytes: usize) {
        if objects > 0 {
            self.wanted_bytes = (bytes / 2).clamp(FEWEST_BYTES, self.wanted_bytes);
            self.note_page(objects, bytes);
        }
    }
}
