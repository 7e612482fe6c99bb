//! Tells from the accesses of a survey which places are shared, and which of those no mutex protects.
//!
//! A word is protected if one mutex was held at each access to it, as in Eraser (Savage et al., 1997).

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Lock {
    At(u64),
    /// Whichever mutex this thread held when the survey began, if it held any.
    Earlier(i32),
}

/// The accesses to eight aligned bytes of memory.
struct Word<P> {
    threads: HashSet<i32>,
    written: bool,
    places: HashSet<P>,
    locksets: HashSet<BTreeSet<Lock>>,
}

impl<P> Word<P> {
    fn is_shared(&self) -> bool {
        self.written && self.threads.len() > 1
    }
}

pub struct Sharing<P> {
    words: HashMap<u64, Word<P>>,
    shared: HashSet<P>,
    held: HashMap<i32, BTreeSet<Lock>>,
    /// For each thread that has unlocked a mutex which it was not seen to lock, that mutex.
    earlier: HashMap<i32, u64>,
}

impl<P: Copy + Eq + Hash> Sharing<P> {
    pub fn new() -> Self {
        Self { words: HashMap::new(), shared: HashSet::new(), held: HashMap::new(), earlier: HashMap::new() }
    }

    fn held(&mut self, tid: i32) -> &mut BTreeSet<Lock> {
        self.held.entry(tid).or_insert_with(|| [Lock::Earlier(tid)].into())
    }

    pub fn lock(&mut self, tid: i32, mutex: u64) {
        self.held(tid).insert(Lock::At(mutex));
    }

    pub fn unlock(&mut self, tid: i32, mutex: u64) {
        let held = self.held(tid);
        if !held.remove(&Lock::At(mutex)) && held.remove(&Lock::Earlier(tid)) {
            self.earlier.insert(tid, mutex);
        }
    }

    pub fn holds_mutex(&mut self, tid: i32) -> bool {
        self.held(tid).iter().any(|lock| matches!(lock, Lock::At(_)))
    }

    /// Returns whether this has shown some place to be shared for the first time.
    pub fn access(&mut self, tid: i32, place: P, address: u64, writes: bool) -> bool {
        let held = self.held(tid).clone();
        let new = || Word {
            threads: HashSet::new(),
            written: false,
            places: HashSet::new(),
            locksets: HashSet::new(),
        };
        let word = self.words.entry(address / 8).or_insert_with(new);
        word.threads.insert(tid);
        word.written |= writes;
        word.places.insert(place);
        word.locksets.insert(held);
        word.is_shared() && word.places.iter().filter(|&&place| self.shared.insert(place)).count() > 0
    }

    /// Each shared place, and whether it touches a word that no mutex protects.
    pub fn places(&self) -> HashMap<P, bool> {
        let resolved = |lock: &Lock| match lock {
            Lock::At(mutex) => Some(*mutex),
            Lock::Earlier(tid) => self.earlier.get(tid).copied(),
        };
        let mut places = HashMap::new();
        for word in self.words.values().filter(|word| word.is_shared()) {
            let locksets =
                word.locksets.iter().map(|held| held.iter().filter_map(resolved).collect::<BTreeSet<_>>());
            let is_exposed =
                locksets.reduce(|common, next| &common & &next).is_none_or(|common| common.is_empty());
            word.places.iter().for_each(|&place| *places.entry(place).or_default() |= is_exposed);
        }
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_exposed_unless_all_its_accesses_hold_the_same_mutex() {
        let mut sharing = Sharing::new();
        for (tid, own_mutex) in [(1, 100), (2, 200)] {
            sharing.access(tid, "alone", 1000 * tid as u64, true);
            sharing.access(tid, "only read", 0, false);
            sharing.lock(tid, own_mutex);
            sharing.access(tid, "wrong mutex", 8, true);
            sharing.lock(tid, 300);
            sharing.access(tid, "right mutex", 16, true);
        }
        assert_eq!(sharing.places(), [("wrong mutex", true), ("right mutex", false)].into());
    }

    #[test]
    fn a_survey_may_begin_while_a_mutex_is_held() {
        let mut sharing = Sharing::new();
        sharing.access(1, "first", 8, true);
        sharing.unlock(1, 300);
        sharing.lock(2, 300);
        sharing.access(2, "second", 8, true);
        assert_eq!(sharing.places(), [("first", false), ("second", false)].into());
    }
}
