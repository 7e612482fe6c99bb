//! What plans are drawn from: the user's choices, and what has been learned about the target.

use super::alloc::Allocator;
use super::site::{SeenSite, Site};
use super::{Choices, Factor, Plan};
use crate::target::{Program, Step, StepKind, Target};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Script,
    Command,
    Libraries,
}

#[derive(Clone, Debug)]
pub struct Space {
    /// The factors that the user allows.
    pub vary: Vec<Factor>,
    pub env: Vec<(String, Vec<String>)>,
    /// The CPU models to emulate.
    pub cpus: Vec<String>,
    pub family: Family,
    /// With the dependencies that were learned by running.
    pub steps: Vec<Step>,
    pub can_preload: bool,
    pub can_trace: bool,
    /// Whether a script bears being run step by step.
    pub can_step: bool,
    pub can_fix_layout: bool,
    /// The target frees past the shim, so no allocator may be put in front of its own.
    pub own_allocator: bool,
    /// The libraries that can be preloaded on this machine.
    pub allocators: Vec<Allocator>,
    /// The minor version of its glibc.
    pub glibc: u32,
    /// Whether a second thread or process has been seen.
    pub concurrent: bool,
    pub sites: BTreeMap<Site, SeenSite>,
    /// How long a start takes.
    pub typical: Duration,
}

impl Space {
    pub fn new(target: &Target, Choices { vary, env, cpus }: Choices) -> Self {
        let family = match target.program {
            Program::Script(_) => Family::Script,
            Program::Command { .. } => Family::Command,
            Program::Libraries(_) => Family::Libraries,
        };
        Self {
            vary,
            env,
            cpus,
            family,
            steps: target.steps.clone(),
            can_preload: target.obstacle.is_none(),
            can_trace: target.obstacle.is_none_or(|obstacle| obstacle.allows_tracing()),
            can_step: true,
            can_fix_layout: true,
            own_allocator: false,
            allocators: Vec::new(),
            glibc: 0,
            concurrent: false,
            sites: BTreeMap::new(),
            typical: Duration::from_millis(10),
        }
    }

    /// The factors that are allowed and can matter to this target.
    pub fn factors(&self) -> impl Iterator<Item = Factor> {
        self.vary.iter().copied().filter(|factor| factor.knob().weight(self) > 0.0)
    }

    /// Whether a plan that was drawn earlier keeps to what has been learned since.
    pub fn allows(&self, plan: &Plan) -> bool {
        let replaces_allocator = plan.alloc.heap.is_some() || plan.alloc.allocator.is_some();
        super::order::respects(&plan.order.permutation(self.steps.len()), &self.steps)
            && (self.can_watch_heap() || !replaces_allocator)
            && plan.alloc.allocator.is_none_or(|allocator| self.allocators.contains(&allocator))
    }

    /// Whether the agent runs the target.
    pub fn has_agent(&self) -> bool {
        self.family == Family::Script && self.can_step
    }

    pub fn can_watch_heap(&self) -> bool {
        self.can_preload && !self.own_allocator && self.vary.contains(&Factor::Alloc)
    }

    /// Before 2.30 glibc counts a thread's cached blocks in a `char`, and aborts when that overflows.
    pub fn deepest_tcache(&self) -> u32 {
        if self.glibc < 30 { i8::MAX as u32 } else { u16::MAX.into() }
    }

    /// The position in `sequence` after its last import, or of its last step if that is an import.
    pub fn after_imports(&self, sequence: &[usize]) -> usize {
        let last = sequence.iter().rposition(|&step| self.steps[step].kind == StepKind::Import);
        last.map_or(0, |last| (last + 1).min(sequence.len() - 1))
    }

    pub fn learn_sites(&mut self, seen: &[(Site, SeenSite)]) {
        /// More would only thin out the draws.
        const MAX_SITES: usize = 4000;
        // A site in an allocator that a plan preloaded is not there in other plans.
        let is_visitor =
            |site: &Site| Allocator::ALL.iter().any(|allocator| site.module == allocator.library());
        for (site, new) in seen.iter().filter(|(site, _)| !is_visitor(site)) {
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
