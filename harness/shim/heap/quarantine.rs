//! Holds freed blocks back from the allocator, and lets them go in a shuffled order.

use super::settings;
use crate::control::mix;

/// The most blocks that a plan can have held back. The array has a fixed size, since the shim cannot
/// allocate.
const MAX_DEPTH: usize = 4096;
/// Bounds the memory that the quarantine adds to a trial.
const MAX_BYTES: usize = 64 << 20;

pub struct Quarantine {
    /// Addresses and sizes.
    held: [(usize, usize); MAX_DEPTH],
    len: usize,
    bytes: usize,
    admitted: u64,
}

impl Quarantine {
    pub const fn new() -> Self {
        Self { held: [(0, 0); MAX_DEPTH], len: 0, bytes: 0, admitted: 0 }
    }

    /// Takes a freed block in, and returns the one that must leave, which may be the same.
    pub fn admit(&mut self, address: usize, size: usize) -> Option<usize> {
        let depth = (settings().quarantine as usize).min(MAX_DEPTH);
        if depth == 0 || self.bytes + size > MAX_BYTES {
            return Some(address);
        }
        self.admitted += 1;
        self.bytes += size;
        if self.len < depth {
            self.held[self.len] = (address, size);
            self.len += 1;
            return None;
        }
        let slot = mix(self.admitted ^ (depth as u64) << 32) as usize % self.len;
        let (evicted, size) = core::mem::replace(&mut self.held[slot], (address, size));
        self.bytes -= size;
        Some(evicted)
    }
}
