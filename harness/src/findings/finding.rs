//! The failures that share a signature.

use crate::engine::{Purpose, Trial};
use crate::plan::gc::Collection;
use crate::plan::timing::{Delay, Switch};
use crate::plan::{Factor, Plan};
use crate::triage::{Failure, Kind, Signature, telling_frames};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

/// Enough failing plans for shrinking to start from, and few enough to store with every finding.
const MAX_WITNESSES: usize = 24;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The most telling failure so far.
    pub example: Failure,
    pub status: Status,
    pub count: u64,
    pub as_written: u64,
    /// Failures with every statement where it was written.
    pub in_written_order: u64,
    /// Failures among the starts whose factors were drawn independently: all, and by factor.
    pub random: u64,
    pub random_with: BTreeMap<Factor, u64>,
    pub witnesses: Vec<Witness>,
    /// Whether the hunt saw it on a fresh start with nothing else alive.
    pub seen_alone: bool,
    /// The next attempt to confirm it is made when `count` gets here.
    #[serde(rename = "settle_at")]
    pub confirm_at: u64,
    /// Another finding of its run has the same short digest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_long_id: bool,
    /// Its test has never passed, not even alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Too rare to be confirmed or dismissed, so far.
    Unconfirmed,
    /// It has shown on a fresh start with nothing else alive.
    Confirmed,
    Dismissed(Artefact),
}

/// What a failure came from, when that was not the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Artefact {
    Fork,
    Overlap,
    /// A file that an earlier trial left.
    Leftover,
    /// It is of a kind that collisions cause, and trials were isolated before it could be tested.
    BeforeIsolation,
    Dependency,
    Instrument,
    Allocator,
    Slow,
    /// It is of a kind that forks, reordering, overlap or another allocator often cause, and there was no time to
    /// find out.
    Untested,
}

impl Artefact {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Fork => "only forks show it, so forking stopped at that point",
            Self::Overlap => "only overlapping runs show it, so trials were kept apart",
            Self::Leftover => "it comes from what an earlier trial left behind",
            Self::BeforeIsolation => "it was not tested, and has not come back since trials were isolated",
            Self::Dependency => "only reordering shows it, so the statements depend on their order",
            Self::Instrument => "the target objects to being instrumented, so that was turned off",
            Self::Allocator => "only a replacement for glibc's allocator shows it, so that one was left out",
            Self::Slow => "the trial was only slow, and ends when given longer",
            Self::Untested => {
                "the way it was run may have caused it, and time ran out before that could be tested"
            }
        }
    }
}

/// A trial that failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witness {
    pub plan: Plan,
    pub fired: Vec<Delay>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switches: Option<Vec<Switch>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collections: Vec<Collection>,
    /// For a fork, the steps that its parent had run.
    pub depth: Option<usize>,
}

impl Witness {
    pub fn fresh(plan: Plan, failure: &Failure) -> Self {
        let Failure { fired, switches, collections, .. } = failure;
        Self {
            plan,
            fired: fired.clone(),
            switches: switches.clone(),
            collections: collections.clone(),
            depth: None,
        }
    }

    /// Its plan. If that drew its pauses, switches or collections at random, a plan that lists those that were made comes first.
    pub fn plans(&self) -> Vec<Plan> {
        let pinned = self.plan.pinned(&self.fired, self.switches.as_deref(), &self.collections);
        pinned.filter(|_| self.plan.is_scattered()).into_iter().chain([self.plan.clone()]).collect()
    }
}

impl Finding {
    pub fn new(example: Failure) -> Self {
        Self {
            example: Failure { others: Vec::new(), ..example },
            status: Status::Unconfirmed,
            count: 0,
            as_written: 0,
            in_written_order: 0,
            random: 0,
            random_with: BTreeMap::new(),
            witnesses: Vec::new(),
            seen_alone: false,
            confirm_at: 1,
            has_long_id: false,
            is_broken: false,
        }
    }

    /// For a failure that needs no confirming.
    pub fn confirmed(example: Failure) -> Self {
        Self { status: Status::Confirmed, ..Self::new(example) }
    }

    pub fn signature(&self) -> &Signature {
        &self.example.signature
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.status, Status::Dismissed(_))
    }

    pub fn only_forks_show_it(&self) -> bool {
        self.witnesses.iter().all(|witness| witness.depth.is_some())
    }

    /// Such as `abort-libvocab-3f2a`. The same bug has the same ID in every run.
    pub fn id(&self) -> String {
        let failure = &self.example;
        let what = match (failure.kind(), failure.signal.as_deref()) {
            (_, Some("SIGABRT")) => "abort",
            (_, Some(signal)) => signal.trim_start_matches("SIG"),
            (Kind::Exit, _) if failure.test.is_none() => "exit",
            _ => failure.title.rsplit(['.', ' ']).next().unwrap_or_default(),
        };
        let module = telling_frames(failure.frames()).next().filter(|_| failure.kind() == Kind::Crash);
        let module = module.and_then(|frame| frame.module.split('.').next()).unwrap_or_default();
        let Signature { ending, place, detail, test, .. } = self.signature();
        let detail: String = detail.iter().chain(test).map(|detail| format!("\n{detail}")).collect();
        // The test's own name, without its groups and its parameters.
        let test = test.as_ref().and_then(|test| test.split('[').next()?.rsplit([':', '.']).next());
        let module = test.unwrap_or(module);
        let digest = Sha256::digest(format!("{ending}\n{}{detail}", place.as_deref().unwrap_or("?")));
        let words = [what, module]
            .map(|word| word.chars().filter(char::is_ascii_alphanumeric).take(24).collect::<String>());
        let words: String =
            words.iter().filter(|word| !word.is_empty()).map(|word| word.to_lowercase() + "-").collect();
        words + &hex::encode(&digest[..if self.has_long_id { 8 } else { 2 }])
    }

    pub(super) fn lengthen_id(&mut self) {
        self.has_long_id = true;
    }

    /// Adds the failures of a finding that has turned out to have the same signature.
    pub fn absorb(&mut self, other: &Self) {
        self.improve(&other.example);
        self.count += other.count;
        self.as_written += other.as_written;
        self.in_written_order += other.in_written_order;
        self.random += other.random;
        other
            .random_with
            .iter()
            .for_each(|(&factor, count)| *self.random_with.entry(factor).or_default() += count);
        if other.status == Status::Confirmed {
            self.status = other.status;
        }
        other.witnesses.iter().take(MAX_WITNESSES / 3).for_each(|witness| self.add_witness(witness.clone()));
    }

    /// The plans under which it has failed, the simplest first.
    pub fn plans(&self) -> Vec<Plan> {
        self.witnesses.iter().flat_map(Witness::plans).collect()
    }

    /// Takes `failure` as the example if it says more. Once the finding is confirmed and has a stack,
    /// its signature stays, and so does its ID.
    pub fn improve(&mut self, failure: &Failure) {
        let worth = |failure: &Failure| {
            let heap = failure.heap.as_ref().map_or(0, |heap| heap.block.allocated.len().min(2));
            (!failure.signature.lacks_stack(), heap, failure.step.is_some(), failure.test.is_some())
        };
        let is_fixed = self.status == Status::Confirmed && !self.signature().lacks_stack();
        if worth(failure) > worth(&self.example) && (!is_fixed || failure.signature == *self.signature()) {
            self.example = Failure { others: Vec::new(), ..failure.clone() };
        }
    }

    pub fn record(&mut self, trial: &Trial, failure: &Failure) {
        let plan = &trial.request.plan;
        self.improve(failure);
        self.count += 1;
        self.as_written += u64::from(trial.purpose == Purpose::AsWritten);
        self.in_written_order += u64::from(!plan.order.is_reordered());
        if trial.purpose == Purpose::Random {
            self.random += 1;
            plan.factors().into_iter().for_each(|factor| *self.random_with.entry(factor).or_default() += 1);
        }
        let depth = trial.request.mode.inherited();
        self.add_witness(Witness { depth, ..Witness::fresh(plan.clone(), failure) });
    }

    /// When there are too many, the simpler half stay and the others make way for new ones.
    pub fn add_witness(&mut self, witness: Witness) {
        if self.witnesses.iter().any(|known| (&known.plan, known.depth) == (&witness.plan, witness.depth)) {
            return;
        }
        if self.witnesses.len() == MAX_WITNESSES {
            self.witnesses.remove(MAX_WITNESSES / 2 + self.count as usize % (MAX_WITNESSES / 2));
        }
        self.witnesses.push(witness);
        self.witnesses.sort_by_key(|witness| {
            let Witness { plan, depth, .. } = witness;
            (depth.is_some(), plan.alloc.allocator.is_some(), plan.order.is_reordered(), plan.factors().len())
        });
    }
}
