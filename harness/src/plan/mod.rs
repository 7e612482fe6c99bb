//! Plans: plain values that fix every factor for one trial.
//!
//! A factor is one module that implements [`Definition`], and one line in the table below.

pub mod alloc;
mod bytes;
mod capabilities;
mod choices;
mod cpu;
mod cut;
mod definition;
mod domain;
mod env;
pub mod gc;
mod hash;
mod io;
mod knowledge;
pub mod layout;
pub mod order;
mod random;
pub mod site;
pub mod timing;

pub use capabilities::Capabilities;
pub use choices::Choices;
pub use cut::Cut;
pub use definition::{Definition, Needs};
pub use domain::{Domain, Family, FrozenDomain, after_imports};
pub use knowledge::{Facility, Knowledge, TestKnowledge};

use crate::target::Step;
use crate::target::suite::Selection;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A script that takes longer than this mostly has heavy imports.
pub const SLOW_START: Duration = Duration::from_millis(300);

/// ChaCha's stream is the same in every release of its crate.
pub type Rng = rand_chacha::ChaCha8Rng;

definition::factors! {
    Order => order: order::Order, order::OrderFactor;
    Layout => layout: Option<layout::Layout>, layout::LayoutFactor;
    Timing => timing: timing::Timing, timing::TimingFactor;
    Alloc => alloc: alloc::Alloc, alloc::AllocFactor;
    Hash => hash: Option<u32>, hash::HashFactor;
    Env => env: env::Env, env::EnvFactor;
    Cpu => cpu: Option<String>, cpu::CpuFactor;
    Gc => gc: gc::Gc, gc::GcFactor;
    Io => io: io::Io, io::IoFactor;
    Random => random: Option<u32>, random::RandomFactor;
}

fn definitions() -> impl DoubleEndedIterator<Item = &'static dyn Definition> {
    Factor::ALL.into_iter().map(Factor::definition)
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Plan {
    /// A plan for a fresh start. Each factor is on or off by a draw of its own, which lets
    /// [`crate::stats`] compare the two groups.
    pub fn sample(domain: &Domain, rng: &mut Rng) -> Self {
        let mut plan = Self::default();
        for factor in domain.factors() {
            if rng.random_bool(factor.definition().weight(domain)) {
                factor.definition().sample(&mut plan, domain, rng);
            }
        }
        // An interpreter's start and its imports would use up the delays and the guard pages.
        let is_guarded = plan.alloc.heap.is_some_and(|heap| heap.guard.is_some());
        let steps = plan.sequence(domain.steps.len());
        // A trace function doubles the time of slow imports, and leaves nearly all of their lines alone.
        if plan.hooks_python() && domain.known.typical > SLOW_START && rng.random_bool(0.8) {
            plan.onset = steps.get(domain.after_imports(&steps)).copied();
        } else if domain.has_agent() && plan.has_late_part() && (is_guarded || rng.random_bool(0.7)) {
            let at = [0, domain.after_imports(&steps), rng.random_range(0..=steps.len())];
            plan.onset = steps.get(at[rng.random_range(0..at.len())]).copied();
        }
        plan.tidy()
    }

    /// A plan for a snapshot. What can begin later is left to its forks.
    pub fn sample_parent(domain: &Domain, rng: &mut Rng) -> Self {
        let unfit = Factor::ALL.into_iter().filter(|factor| !factor.definition().suits_forks());
        unfit.fold(Self::sample(domain, rng), |plan, factor| plan.without(factor)).without_late_parts()
    }

    pub fn suits_forks(&self) -> bool {
        self.factors().iter().all(|factor| factor.definition().suits_forks())
    }

    /// Whether it acts at places that it does not list.
    pub fn is_scattered(&self) -> bool {
        self.timing.is_scattered() || self.gc.scatter.is_some()
    }

    /// The same plan with exactly the pauses, switches and collections that a trial logged, if it logged any.
    pub fn pinned(
        &self,
        fired: &[timing::Delay],
        switches: Option<&[timing::Switch]>,
        collections: &[gc::Collection],
    ) -> Option<Self> {
        let (timing, gc) = (self.timing.pinned(fired, switches), self.gc.pinned(collections));
        (timing.is_some() || gc.is_some()).then(|| {
            let (timing, gc) =
                (timing.unwrap_or_else(|| self.timing.clone()), gc.unwrap_or_else(|| self.gc.clone()));
            Self { timing, gc, ..self.clone() }.tidy()
        })
    }

    /// Lets `keeps` move or drop each site that is a line of Python.
    pub fn retain_lines(&mut self, mut keeps: impl FnMut(&mut site::Site) -> bool) {
        definitions().for_each(|factor| factor.retain_lines(self, &mut keeps));
    }

    pub fn lines(&self) -> Vec<site::Site> {
        let mut lines = Vec::new();
        self.clone().retain_lines(|site| {
            lines.push(site.clone());
            true
        });
        lines
    }

    /// Whether Python runs it under a trace function or a profile function.
    pub fn hooks_python(&self) -> bool {
        self.timing.pauses_at_lines() || self.timing.awaits_signals() || self.gc.traces_lines()
    }

    /// What a fork inherits from its snapshot, and cannot change.
    pub fn without_late_parts(&self) -> Self {
        self.changed(|plan| definitions().for_each(|factor| factor.clear_late_part(plan)))
    }

    /// A whole plan for a fork of a snapshot that has run `done` steps of this one.
    /// Only `factors` are drawn again.
    pub fn sample_fork(
        &self,
        factors: impl Iterator<Item = Factor>,
        done: usize,
        domain: &Domain,
        rng: &mut Rng,
    ) -> Self {
        let mut plan = self.clone();
        for factor in factors {
            if rng.random_bool(factor.definition().weight(domain)) {
                factor.definition().sample_fork(&mut plan, done, domain, rng);
            }
        }
        if domain.has_agent() && plan.has_late_part() {
            plan.onset = plan.sequence(domain.steps.len()).get(done).copied();
        }
        plan
    }

    /// A plan that differs from this one in one factor.
    pub fn nudged(&self, domain: &Domain, rng: &mut Rng) -> Self {
        let factors: Vec<_> = domain.factors().collect();
        let on: Vec<_> = factors.iter().copied().filter(|factor| self.has(*factor)).collect();
        let pool = if on.is_empty() || rng.random_bool(0.3) { factors } else { on };
        let mut plan = self.clone();
        if !pool.is_empty() {
            pool[rng.random_range(0..pool.len())].definition().nudge(&mut plan, domain, rng);
        }
        plan.tidy()
    }

    pub fn factors(&self) -> Vec<Factor> {
        Factor::ALL.into_iter().filter(|factor| self.has(*factor)).collect()
    }

    /// In words, for every factor that is on.
    pub fn conditions(&self, domain: &Domain) -> Vec<String> {
        self.factors().into_iter().flat_map(|factor| factor.definition().describe(self, domain)).collect()
    }

    pub fn without(&self, factor: Factor) -> Self {
        self.changed(|plan| plan.take_from(&Self::default(), factor))
    }

    /// The same steps with one factor on.
    pub fn with_only(&self, factor: Factor) -> Self {
        Self { onset: self.onset, ..self.unvaried() }.changed(|plan| plan.take_from(self, factor))
    }

    /// The same steps with no factor on.
    pub fn unvaried(&self) -> Self {
        Self { cut: self.cut.clone(), ..Self::default() }
    }

    pub fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut plan = self.clone();
        change(&mut plan);
        plan.tidy()
    }

    /// Clears what has no effect, so that equal runs have equal plans.
    fn tidy(mut self) -> Self {
        definitions().for_each(|factor| factor.tidy(&mut self));
        if !self.has_late_part() {
            self.onset = None;
        }
        self
    }

    pub fn has_late_part(&self) -> bool {
        definitions().any(|factor| factor.has_late_part(self))
    }

    /// The instruments that carry the plan out.
    pub fn needs(&self) -> Needs {
        let own = Needs { agent: self.onset.is_some() || !is_default(&self.cut), ..Needs::default() };
        definitions().map(|factor| factor.needs(self)).fold(own, |all, one| Needs {
            shim: all.shim || one.shim,
            agent: all.agent || one.agent,
            tracer: all.tracer || one.tracer,
        })
    }

    /// Whether it names addresses or sites. After a rebuild it would run without effect, and pass.
    pub fn is_tied_to_build(&self) -> bool {
        definitions().any(|factor| factor.is_tied_to_build(self))
    }

    /// Draws those parts again, with each pause as near to its saved place as `aims` tell. That favours no
    /// build, not even the one that the plan was made for, so rates can be compared.
    pub fn recast(&self, aims: &timing::Aims, domain: &Domain, rng: &mut Rng) -> Self {
        let tied = definitions().filter(|factor| factor.is_tied_to_build(self));
        self.changed(|plan| tied.for_each(|factor| factor.recast(plan, aims, domain, rng)))
    }

    /// The steps that run, in order, of a target that has `len`.
    pub fn sequence(&self, len: usize) -> Vec<usize> {
        let mut steps = self.order.permutation(len);
        steps.retain(|step| !self.cut.dropped.contains(step));
        steps
    }

    /// The tests that run, of a suite.
    pub fn selection(&self) -> Selection<'_> {
        let Self { cut, order, .. } = self;
        Selection {
            tests: &cut.tests,
            unit: cut.unit,
            shuffle: order.shuffle,
            threads: order.threads,
            ..Selection::default()
        }
    }

    /// The same settings for one test of a suite.
    pub fn for_test_alone(&self, test: usize) -> Self {
        self.without(Factor::Order).changed(|plan| plan.cut.select([test]))
    }

    /// The steps whose text is not as written.
    pub fn edited_steps(&self) -> impl Iterator<Item = usize> {
        self.cut.edits.iter().map(|edit| edit.step).chain(self.order.nested.map(|moved| moved.step))
    }

    /// The text that a step runs.
    pub fn source(&self, step: usize, steps: &[Step]) -> String {
        let source = self.cut.source(step, steps);
        match self.order.nested.filter(|moved| moved.step == step) {
            Some(moved) => moved.apply(source.split('\n').collect()).join("\n"),
            None => source.into(),
        }
    }

    /// The same plan with every statement where it was written.
    pub fn in_written_order(&self) -> Self {
        self.changed(|plan| (plan.order.steps, plan.order.nested, plan.order.shuffle) = Default::default())
    }

    /// How many steps run before the onset.
    pub fn steps_before_onset(&self, len: usize) -> Option<usize> {
        let onset = self.onset?;
        let before = self.order.permutation(len).into_iter().take_while(|step| *step != onset);
        Some(before.filter(|step| !self.cut.dropped.contains(step)).count())
    }

    /// How many steps a snapshot may have run, for a fork of it to follow this plan. Nothing if the shim
    /// has work to do before the first.
    pub fn latest_fork(&self, len: usize) -> Option<usize> {
        match self.has_late_part() {
            true => self.steps_before_onset(len).or((!self.needs().shim).then_some(0)),
            false => Some(len),
        }
    }

    /// Whether any factor but the order is on. The order is written into a repro, and the others are not.
    pub fn has_settings(&self) -> bool {
        self.factors().iter().any(|&factor| factor != Factor::Order)
    }

    /// Checks a plan that was read from a file against the target's steps.
    pub fn validate(&self, steps: &[Step]) -> Result<(), String> {
        definitions().try_for_each(|factor| factor.validate(self, steps))?;
        check_steps(self.cut.dropped.iter().copied().chain(self.edited_steps()), steps.len())
    }

    /// The variables that the plan sets. An empty value unsets one. A factor that has a variable of
    /// its own goes before `env`.
    pub fn variables(&self) -> BTreeMap<String, String> {
        definitions().rev().flat_map(|factor| factor.variables(self)).collect()
    }

    /// The variables that hold lists, each with what the plan appends to the user's own value.
    pub fn additions(&self) -> impl Iterator<Item = (&'static str, String)> {
        definitions().flat_map(|factor| factor.additions(self))
    }
}

fn check_steps(mut named: impl Iterator<Item = usize>, len: usize) -> Result<(), String> {
    match named.find(|&step| step >= len) {
        Some(step) => Err(format!("the plan names step {step}, but the target has {len}, counting from 0")),
        None => Ok(()),
    }
}

/// A number from `low` to `high` whose order of magnitude is evenly spread.
fn log_uniform(low: u32, high: u32, rng: &mut Rng) -> u32 {
    let (low, high) = (low.max(1), high.max(low).max(1));
    let drawn = rng.random_range(f64::from(low).ln()..(f64::from(high) + 1.0).ln()).exp();
    (drawn as u32).clamp(low, high)
}

fn pick<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.random_range(0..choices.len())]
}

#[cfg(test)]
mod tests;
