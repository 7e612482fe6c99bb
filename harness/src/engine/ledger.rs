//! The record of outcomes, which every stage reads before it asks for more trials.
//!
//! It holds the fresh starts that were run to answer a question. The hunt's random trials are left
//! out: their plans never come again, and one that was picked because it failed says nothing of its rate.

use super::trial::Trial;
use crate::exec::{Import, Instruments, Mode, Probe, Request};
use crate::plan::Plan;
use crate::stats::Tally;
use crate::triage::{Failure, Signature};
use std::collections::HashMap;
use std::rc::Rc;

/// Plans beyond this many are not recorded. Shrinking tries a few thousand at most, and only a long
/// `compare` or `check`, which draws a new plan for each trial, gets here.
const MAX_ENTRIES: usize = 20_000;

/// The results of some trials.
#[derive(Clone, Default)]
pub struct Outcomes {
    trials: u64,
    /// A trial of a suite may have several failures.
    failed: u64,
    /// For each signature, its latest failure and how many there were.
    failures: Vec<(Rc<Failure>, u64)>,
}

impl Outcomes {
    pub fn add(&mut self, trial: &Trial) {
        self.trials += 1;
        self.failed += u64::from(trial.failure().is_some());
        for failure in trial.failures() {
            self.add_failures(Rc::new(failure.clone()), 1);
        }
    }

    fn add_failures(&mut self, failure: Rc<Failure>, count: u64) {
        match self.failures.iter_mut().find(|(known, _)| known.signature == failure.signature) {
            Some(known) => *known = (failure, known.1 + count),
            None => self.failures.push((failure, count)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.trials += other.trials;
        self.failed += other.failed;
        other.failures.iter().for_each(|(failure, count)| self.add_failures(failure.clone(), *count));
    }

    pub fn trials(&self) -> u64 {
        self.trials
    }

    /// Counts the failures that `counts` accepts, among all trials.
    pub fn tally(&self, counts: impl Fn(&Failure) -> bool) -> Tally {
        let counted = self.failures.iter().filter(|(failure, _)| counts(failure));
        Tally { trials: self.trials, failures: counted.map(|(_, count)| count).sum::<u64>().min(self.failed) }
    }

    /// Counts failures of every kind.
    pub fn any(&self) -> Tally {
        self.tally(|_| true)
    }

    pub fn of(&self, signature: &Signature) -> Tally {
        self.tally(|failure| failure.signature.matches(signature))
    }

    /// One failure of each signature.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.failures.iter().map(|(failure, _)| &**failure)
    }

    /// One of the failures that `is_wanted` accepts, with a stack if any has one.
    pub fn example(&self, is_wanted: impl Fn(&Failure) -> bool) -> Option<&Failure> {
        self.failures().filter(|failure| is_wanted(failure)).max_by_key(|it| !it.signature.lacks_stack())
    }
}

/// What makes two fresh starts the same experiment.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    variant: Option<u64>,
    plan: Plan,
    instruments: Instruments,
    probe: Probe,
    frees_nothing: bool,
}

pub struct Ledger {
    /// The ID of the variant that a request runs when it names none.
    original: u64,
    starts: HashMap<Key, Outcomes>,
    /// For each contrast, its arms. They ran interleaved, and so may be compared with one another.
    contrasts: Vec<Vec<(Key, Outcomes)>>,
    imports: HashMap<Key, Vec<Import>>,
    /// While starts are run as forks: what those showed, and how many contrasts there were before.
    forks: Option<(HashMap<Key, Outcomes>, usize)>,
}

impl Ledger {
    pub(super) fn new(original: u64) -> Self {
        let (starts, contrasts, imports, forks) = Default::default();
        Self { original, starts, contrasts, imports, forks }
    }

    fn key(&self, request: &Request) -> Key {
        let variant = request.variant.as_ref().map(|variant| variant.id).filter(|&id| id != self.original);
        let Request { instruments, probe, frees_nothing, .. } = *request;
        Key { variant, plan: request.plan.clone(), instruments, probe, frees_nothing }
    }

    pub(super) fn record(&mut self, trial: &Trial) {
        let key = self.key(&trial.request);
        let entries = match (&mut self.forks, trial.request.mode) {
            (Some((forks, _)), Mode::Fork { .. }) => forks,
            _ if trial.request.is_ordinary_start() => &mut self.starts,
            _ => return,
        };
        if entries.len() < MAX_ENTRIES {
            entries.entry(key).or_default().add(trial);
        }
    }

    /// All that is known of a fresh start of this request.
    pub fn starts(&self, request: &Request) -> Outcomes {
        self.starts.get(&self.key(request)).cloned().unwrap_or_default()
    }

    /// The same, with the forks that stood in for starts.
    pub fn outcomes(&self, request: &Request) -> Outcomes {
        let mut outcomes = self.starts(request);
        self.forks
            .iter()
            .filter_map(|(forks, _)| forks.get(&self.key(request)))
            .for_each(|it| outcomes.merge(it));
        outcomes
    }

    pub(super) fn admit_forks(&mut self) {
        self.forks = Some((HashMap::new(), self.contrasts.len()));
    }

    pub(super) fn has_forks(&self) -> bool {
        self.forks.as_ref().is_some_and(|(forks, _)| !forks.is_empty())
    }

    pub(super) fn forget_forks(&mut self) {
        if let Some((_, contrasts)) = self.forks.take() {
            self.contrasts.truncate(contrasts);
        }
    }

    pub(super) fn record_contrast(&mut self, requests: &[&Request], outcomes: &[Outcomes]) {
        let arms = requests.iter().map(|request| self.key(request)).zip(outcomes.iter().cloned());
        self.contrasts.push(arms.collect());
    }

    /// Their outcomes in the latest contrast that had all of these requests among its arms.
    pub(super) fn contrast(&self, requests: &[&Request]) -> Option<Vec<Outcomes>> {
        let keys: Vec<_> = requests.iter().map(|request| self.key(request)).collect();
        self.contrasts.iter().rev().find_map(|arms| {
            keys.iter().map(|key| Some(arms.iter().find(|(known, _)| known == key)?.1.clone())).collect()
        })
    }

    pub(super) fn record_imports(&mut self, request: &Request, imports: Vec<Import>) {
        self.imports.insert(self.key(request), imports);
    }

    pub(super) fn imports(&self, request: &Request) -> Option<&[Import]> {
        self.imports.get(&self.key(request)).map(Vec::as_slice)
    }

    /// Forgets outcomes that were spoiled by something that has since been put right.
    pub(super) fn clear(&mut self) {
        let forks = self.forks.as_ref().map(|_| Default::default());
        *self = Self { forks, ..Self::new(self.original) };
    }
}
