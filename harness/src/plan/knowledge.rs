//! What trials have shown of a target, as far as plans are drawn from it.

use super::Rng;
use super::capabilities::Allocator;
use super::site::{SeenSite, Site};
use super::timing::Leads;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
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
    pub tests: TestKnowledge,
    pub schedules: ScheduleKnowledge,
    pub uses: BTreeSet<Facility>,
    /// Whether a scouting run has ended. Until then, the target may use any facility.
    pub is_scouted: bool,
}

/// Something that a target may use, and whose behaviour is not the same in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Facility {
    /// The kernel's random bytes.
    Random,
    Listings,
    /// More than `PIPE_BUF` bytes at once, through a pipe or a stream socket.
    Transfers,
    /// Cycles of Python objects, made after the imports.
    Garbage,
    /// An event loop of asyncio.
    Tasks,
    /// It handles a signal that can come at any time.
    Signals,
    /// It starts a child while it has other threads.
    ChildrenBesideThreads,
    /// No factor varies this one, nor the next.
    Network,
    /// It seeds `rand` with the time.
    ClockSeed,
}

/// How the target has taken to the scheduler.
#[derive(Clone, Debug, Default)]
pub struct ScheduleKnowledge {
    pub kept: u32,
    /// The trials that were too long for their schedule, or too much ruled by the clock.
    pub outrun: u32,
    pub leads: Leads,
}

impl ScheduleKnowledge {
    /// From 0 to 1. It falls quickly, since a trial that outruns its schedule is slow and proves nothing.
    pub fn fitness(&self) -> f64 {
        (f64::from(self.kept + 1) / f64::from(self.kept + self.outrun + 1)).powi(2)
    }

    pub fn is_hopeless(&self) -> bool {
        self.outrun >= 4 && self.fitness() < 0.1
    }
}

/// The same of a suite's tests.
#[derive(Clone, Debug, Default)]
pub struct TestKnowledge {
    /// They have passed in some trial.
    pub passed: BTreeSet<usize>,
    /// How often each was seen to start a thread or a process, or to last long enough to overlap with others.
    pub concurrent: BTreeMap<usize, u32>,
    /// For each that has been stepped through, the instructions at which its threads meet.
    pub surveyed: BTreeMap<usize, BTreeSet<Site>>,
    /// They have a part in a finding, so more trials of them would tell little.
    pub guilty: BTreeSet<usize>,
    /// They always fail, and the fatal ones among them crash or hang.
    pub broken: Vec<usize>,
    pub fatal: Vec<usize>,
    /// They have been shown to make another test fail.
    pub polluters: BTreeSet<usize>,
    /// How often the hunt has run a whole unit in another order, and whether one of those was the reverse.
    pub shuffles: u64,
    pub has_reversed: bool,
    /// The hunt's time in trials of whole units, and in those of a few tests.
    pub time_in_units: Duration,
    pub time_in_few: Duration,
}

impl Default for Knowledge {
    /// Until a trial has ended, a start is taken to be as quick as a small program's.
    fn default() -> Self {
        Self {
            concurrent: false,
            sites: BTreeMap::new(),
            typical: Duration::from_millis(10),
            tests: TestKnowledge::default(),
            schedules: ScheduleKnowledge::default(),
            uses: BTreeSet::new(),
            is_scouted: false,
        }
    }
}

impl TestKnowledge {
    /// A test that has been seen to be concurrent this often was not merely slow by chance.
    pub const SURE: u32 = 8;

    /// The tests that are surely concurrent, and have no part in a finding yet.
    pub fn suspects(&self) -> impl Iterator<Item = usize> {
        let sure = self.concurrent.iter().filter(|(_, seen)| **seen == Self::SURE);
        sure.map(|(test, _)| *test).filter(|test| !self.guilty.contains(test))
    }

    pub fn next_to_survey(&self) -> Option<usize> {
        self.suspects().find(|test| !self.surveyed.contains_key(test))
    }

    /// Whether one of `tests` is known to reach this shared instruction. Without any, all tests run.
    pub fn may_reach(&self, tests: &[usize], site: &Site) -> bool {
        let mut surveys =
            tests.iter().filter_map(|test| self.surveyed.get(test)).filter(|it| !it.is_empty()).peekable();
        surveys.peek().is_none() || surveys.any(|sites| sites.contains(site))
    }

    /// A busy machine makes any test slow now and then, so those that were seen most often are far likelier.
    pub fn draw_concurrent(&self, rng: &mut Rng) -> Option<usize> {
        let tests = Vec::from_iter(&self.concurrent);
        let weight = |test, seen: u32| if self.guilty.contains(test) { 1 } else { seen.pow(2) };
        tests.choose_weighted(rng, |&(test, seen)| weight(test, *seen)).ok().map(|(test, _)| **test)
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
                known.atomic |= new.atomic;
                known.place = known.place.take().or_else(|| new.place.clone());
            } else if self.sites.len() < MAX_SITES || new.place.is_some() {
                self.sites.insert(site.clone(), new.clone());
            }
        }
    }
}
