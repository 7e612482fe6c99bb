//! The watched blocks by address: a hash table with linear probing, in memory of its own.

use super::block::Block;
use crate::control::TABLES_AT;
use crate::sys;

/// The first table takes only a few pages, since many trials watch few blocks. It doubles when it is half
/// full.
const FIRST_CAPACITY: usize = 256;

pub struct Table {
    /// A power of two in number. An address of zero marks a free slot.
    slots: Option<&'static mut [Block]>,
    len: usize,
}

impl Table {
    pub const fn new() -> Self {
        Self { slots: None, len: 0 }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.slots.iter().flat_map(|slots| slots.iter()).filter(|block| block.address != 0)
    }

    pub fn get(&mut self, address: usize) -> Option<&mut Block> {
        let slots = self.slots.as_deref_mut()?;
        Some(&mut slots[probe(slots, address)]).filter(|block| block.address != 0)
    }

    /// Returns false when there is no memory for it.
    pub fn insert(&mut self, block: Block) -> bool {
        let capacity = self.slots.as_ref().map_or(0, |slots| slots.len());
        if 2 * self.len >= capacity && !self.grow((2 * capacity).max(FIRST_CAPACITY)) {
            return false;
        }
        let Some(slots) = self.slots.as_deref_mut() else { return false };
        slots[probe(slots, block.address)] = block;
        self.len += 1;
        true
    }

    pub fn remove(&mut self, address: usize) -> Option<Block> {
        let slots = self.slots.as_deref_mut()?;
        let mask = slots.len() - 1;
        let mut hole = probe(slots, address);
        let removed = Some(slots[hole]).filter(|block| block.address != 0)?;
        // Move later blocks back over the hole wherever their search would have to cross it.
        let mut at = (hole + 1) & mask;
        while slots[at].address != 0 {
            let travelled = at.wrapping_sub(first_slot(slots[at].address)) & mask;
            if travelled >= at.wrapping_sub(hole) & mask {
                slots[hole] = slots[at];
                hole = at;
            }
            at = (at + 1) & mask;
        }
        slots[hole].address = 0;
        self.len -= 1;
        Some(removed)
    }

    fn grow(&mut self, capacity: usize) -> bool {
        let bytes = (capacity * size_of::<Block>()) as u64;
        // Each size of table has its own place, which begins on a page of any size.
        let Some(at) = sys::claim(TABLES_AT + bytes * 32, bytes) else {
            return false;
        };
        // SAFETY: the mapping is new and large enough, and zeroes are a valid free slot.
        let slots = unsafe { core::slice::from_raw_parts_mut(at as *mut Block, capacity) };
        for block in self.blocks() {
            slots[probe(slots, block.address)] = *block;
        }
        if let Some(old) = self.slots.replace(slots) {
            // SAFETY: that was the only reference.
            unsafe { sys::unmap(old.as_ptr() as u64, size_of_val(old) as u64) };
        }
        true
    }
}

fn first_slot(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

/// The slot that holds `address`, or the free one where it belongs. Half the slots are free.
fn probe(slots: &[Block], address: usize) -> usize {
    let mask = slots.len() - 1;
    let mut at = first_slot(address) & mask;
    while slots[at].address != 0 && slots[at].address != address {
        at = (at + 1) & mask;
    }
    at
}
