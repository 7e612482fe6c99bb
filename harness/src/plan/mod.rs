//! Plans: plain values that fix every factor for one trial.
//!
//! A factor is one module that implements [`Knob`], and one line in [`Factor::knob`].

pub mod alloc;
mod bytes;
mod choices;
mod cpu;
mod cut;
mod env;
mod hash;
pub mod heap;
pub mod layout;
pub mod nested;
pub mod order;
mod recast;
pub mod site;
mod space;
pub mod timing;

pub use choices::Choices;
pub use cut::Cut;
pub use space::{Family, Space};

use crate::target::Step;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// ChaCha's stream is the same in every release of its crate.
pub type Rng = rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Factor {
    Order,
    Layout,
    Timing,
    Alloc,
    Hash,
    Env,
    Cpu,
}

impl Factor {
    pub const ALL: [Self; 7] =
        [Self::Order, Self::Layout, Self::Timing, Self::Alloc, Self::Hash, Self::Env, Self::Cpu];

    pub fn knob(self) -> &'static dyn Knob {
        match self {
            Self::Order => &order::OrderKnob,
            Self::Layout => &layout::LayoutKnob,
            Self::Timing => &timing::TimingKnob,
            Self::Alloc => &alloc::AllocKnob,
            Self::Hash => &hash::HashKnob,
            Self::Env => &env::EnvKnob,
            Self::Cpu => &cpu::CpuKnob,
        }
    }

    pub fn name(self) -> &'static str {
        self.knob().name()
    }
}

/// One factor's part of a plan.
pub trait Knob {
    fn name(&self) -> &'static str;

    /// The share of plans that should have the factor on. Zero where it cannot matter.
    fn weight(&self, space: &Space) -> f64;

    fn is_on(&self, plan: &Plan) -> bool;

    fn clear(&self, plan: &mut Plan);

    fn sample(&self, plan: &mut Plan, space: &Space, rng: &mut Rng);

    /// Draws again what a fork can still change after `done` steps. The rest is inherited.
    fn sample_fork(&self, _plan: &mut Plan, _done: usize, _space: &Space, _rng: &mut Rng) {}

    /// Moves to a setting near the present one.
    fn nudge(&self, plan: &mut Plan, space: &Space, rng: &mut Rng) {
        self.sample(plan, space, rng);
    }

    /// Plans that ask less of this factor without turning it off, the boldest first.
    fn simpler(&self, _plan: &Plan) -> Vec<Plan> {
        Vec::new()
    }

    /// Phrases that complete "needs …".
    fn describe(&self, plan: &Plan, space: &Space) -> Vec<String>;
}

/// The default plan runs the target as written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// The step at which delays and the watched heap begin. Without one they begin at `exec`.
    #[serde(skip_serializing_if = "is_default")]
    pub onset: Option<usize>,
    /// `PYTHONHASHSEED`.
    #[serde(skip_serializing_if = "is_default")]
    pub hash: Option<u32>,
    /// A model that qemu emulates.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu: Option<String>,
    /// An empty value unsets the variable.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub order: order::Order,
    #[serde(skip_serializing_if = "is_default")]
    pub layout: Option<layout::Layout>,
    #[serde(skip_serializing_if = "is_default")]
    pub alloc: alloc::Alloc,
    #[serde(skip_serializing_if = "is_default")]
    pub timing: timing::Timing,
    #[serde(skip_serializing_if = "is_default")]
    pub cut: Cut,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Plan {
    /// A plan for a fresh start. Each factor is on or off by a draw of its own, which lets
    /// [`crate::stats`] compare the two groups.
    pub fn sample(space: &Space, rng: &mut Rng) -> Self {
        let mut plan = Self::default();
        for factor in space.factors() {
            if rng.random_bool(factor.knob().weight(space)) {
                factor.knob().sample(&mut plan, space, rng);
            }
        }
        // An interpreter's start and its imports would use up the delays and the guard pages.
        let is_guarded = plan.alloc.heap.is_some_and(|heap| heap.guard.is_some());
        if space.has_agent() && plan.has_late_part() && (is_guarded || rng.random_bool(0.7)) {
            let steps = plan.sequence(space.steps.len());
            let at = [0, space.after_imports(&steps), rng.random_range(0..=steps.len())];
            plan.onset = steps.get(at[rng.random_range(0..at.len())]).copied();
        }
        plan
    }

    /// A plan for a snapshot. What can begin later is left to its forks.
    pub fn sample_parent(space: &Space, rng: &mut Rng) -> Self {
        let mut plan = Self::sample(space, rng);
        plan.onset = None;
        plan.cpu = None;
        plan.alloc.heap = None;
        plan.timing = timing::Timing::default();
        plan
    }

    /// A whole plan for a fork of a snapshot that has run `done` steps of this one.
    pub fn sample_fork(&self, done: usize, space: &Space, rng: &mut Rng) -> Self {
        let mut plan = self.clone();
        for factor in space.factors() {
            if rng.random_bool(factor.knob().weight(space)) {
                factor.knob().sample_fork(&mut plan, done, space, rng);
            }
        }
        if space.has_agent() && plan.has_late_part() {
            plan.onset = plan.sequence(space.steps.len()).get(done).copied();
        }
        plan
    }

    /// A plan that differs from this one in one factor.
    pub fn nudged(&self, space: &Space, rng: &mut Rng) -> Self {
        let factors: Vec<_> = space.factors().collect();
        let on: Vec<_> = factors.iter().copied().filter(|factor| self.has(*factor)).collect();
        let pool = if on.is_empty() || rng.random_bool(0.3) { factors } else { on };
        let mut plan = self.clone();
        if !pool.is_empty() {
            pool[rng.random_range(0..pool.len())].knob().nudge(&mut plan, space, rng);
        }
        plan.tidy()
    }

    pub fn has(&self, factor: Factor) -> bool {
        factor.knob().is_on(self)
    }

    pub fn factors(&self) -> Vec<Factor> {
        Factor::ALL.into_iter().filter(|factor| self.has(*factor)).collect()
    }

    /// In words, for every factor that is on.
    pub fn conditions(&self, space: &Space) -> Vec<String> {
        self.factors().into_iter().flat_map(|factor| factor.knob().describe(self, space)).collect()
    }

    pub fn without(&self, factor: Factor) -> Self {
        self.changed(|plan| factor.knob().clear(plan))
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
        cpu::drop_what_cannot_be_emulated(&mut self);
        if !self.has_late_part() {
            self.onset = None;
        }
        self.order.tidy(&self.cut);
        self
    }

    fn has_late_part(&self) -> bool {
        self.alloc.heap.is_some() || self.has(Factor::Timing)
    }

    /// The steps that run, in order, of a target that has `len`.
    pub fn sequence(&self, len: usize) -> Vec<usize> {
        let mut steps = self.order.permutation(len);
        steps.retain(|step| !self.cut.dropped.contains(step));
        steps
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
        self.changed(|plan| (plan.order.steps, plan.order.nested) = Default::default())
    }

    /// How many steps run before the onset.
    pub fn steps_before_onset(&self, len: usize) -> Option<usize> {
        let onset = self.onset?;
        let before = self.order.permutation(len).into_iter().take_while(|step| *step != onset);
        Some(before.filter(|step| !self.cut.dropped.contains(step)).count())
    }

    /// Checks a plan that was read from a file against the target's steps.
    pub fn validate(&self, steps: &[Step]) -> Result<(), String> {
        let Self { order, cut, .. } = self;
        let mut sorted = order.permutation(steps.len());
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..steps.len()) {
            return Err(format!(
                "the plan's order must list each of the target's {} steps once, counting from 0",
                steps.len()
            ));
        }
        let mut named =
            order.global.iter().chain(&order.lazy).chain(&cut.dropped).copied().chain(self.edited_steps());
        if let Some(step) = named.find(|&step| step >= steps.len()) {
            return Err(format!(
                "the plan names step {step}, but the target has {}, counting from 0",
                steps.len()
            ));
        }
        match self
            .env
            .iter()
            .find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
        {
            Some((name, _)) => Err(format!("the plan's variable `{name}` cannot be put in an environment")),
            None => Ok(()),
        }
    }

    /// The variables that the plan sets, apart from those it adds to. An empty value unsets.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.env.clone();
        variables.extend(self.hash.map(|seed| (hash::VARIABLE.into(), seed.to_string())));
        variables.extend(self.alloc.python.map(|mode| ("PYTHONMALLOC".into(), mode.name().into())));
        variables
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
