//! Bug: the cache keeps a raw pointer to its most recent entry, and eviction leaves it dangling.

use std::hint::black_box;

#[repr(C)]
struct Entry {
    digest: [u8; 32],
    size: u64,
}

struct Cache {
    entries: Vec<Box<Entry>>,
    recent: *const Entry,
}

impl Cache {
    fn insert(&mut self, size: u64) {
        let digest = [7; 32];
        self.entries.push(Box::new(Entry { digest, size }));
        self.recent = &*self.entries[self.entries.len() - 1];
    }

    #[inline(never)]
    fn evict(&mut self) -> usize {
        self.entries.pop();
        if cfg!(fixed) {
            self.recent = std::ptr::null();
        }
        self.entries.len()
    }

    #[inline(never)]
    fn recent_size(&self) -> Option<u64> {
        // SAFETY: `recent` is null or points into `entries`, provided that `evict` clears it.
        unsafe { self.recent.as_ref() }.map(|entry| entry.size)
    }
}

fn main() {
    let mut cache = Cache { entries: Vec::new(), recent: std::ptr::null() };
    cache.insert(4096);
    assert_eq!(black_box(&mut cache).evict(), 0);
    assert!(black_box(&cache).recent_size().unwrap_or(0) <= 4096);
}
