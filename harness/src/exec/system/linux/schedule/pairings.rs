//! Notes which write each access follows, for a search that is [guided](crate::plan::timing::Leads) by that.

use crate::plan::site::Site;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// The memory or the lock that a thread is about to use.
#[derive(Clone, Copy)]
pub struct Object {
    pub address: u64,
    pub is_written: bool,
}

#[derive(Default)]
pub struct Pairings {
    /// By address, the thread that wrote last and the site at which it did.
    writers: HashMap<u64, (u32, Site)>,
    /// By a hash that is the same in every process, the choice that first brought each about.
    first: HashMap<u64, u32>,
}

impl Pairings {
    pub fn add(&mut self, choice: u32, thread: u32, site: Site, object: Object) {
        let writer = self.writers.get(&object.address).map(|(writer, site)| (*writer == thread, site));
        let pairing = BuildHasherDefault::<DefaultHasher>::new().hash_one((&site, writer));
        self.first.entry(pairing).or_insert(choice);
        if object.is_written {
            self.writers.insert(object.address, (thread, site));
        }
    }

    pub fn list(&self) -> Vec<(u64, u32)> {
        self.first.iter().map(|(&pairing, &choice)| (pairing, choice)).collect()
    }
}
