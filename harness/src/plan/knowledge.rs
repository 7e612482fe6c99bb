//! What trials have shown of a target, as far as plans are drawn from it.

use super::capabilities::Allocator;
use super::site::{SeenSite, Site};
use std::collections::BTreeMap;
use std::time::Duration;

/// More sites than this would only thin out the draws among them.
const MAX_SITES: usize = 4000;

#[derive(Clone, Debug)]
pub struct Knowledge {
    /// Whether a second thread or process has been seen.
    pub concurrent: bool,
    pub sites: BTreeMap<Site, SeenSite>,
    /// How long a start takes as written.
    pub typical: Duration,
}

impl Default for Knowledge {
    /// Until a trial has ended, a start is taken to be as quick as a small program's.
    fn default() -> Self {
        Self { concurrent: false, sites: BTreeMap::new(), typical: Duration::from_millis(10) }
    }
}

impl Knowledge {
    pub fn add_sites(&mut self, seen: &[(Site, SeenSite)]) {
        // A site in an allocator that one plan preloaded is not there under other plans.
        let is_preloaded =
            |site: &Site| Allocator::ALL.iter().any(|allocator| site.module == allocator.library());
        for (site, new) in seen.iter().filter(|(site, _)| !is_preloaded(site)) {
            if let Some(known) = self.sites.get_mut(site) {
                known.visits = known.visits.max(new.visits);
                known.shared |= new.shared;
                known.place = known.place.take().or_else(|| new.place.clone());
            } else if self.sites.len() < MAX_SITES || new.place.is_some() {
                self.sites.insert(site.clone(), new.clone());
            }
        }
    }
}
