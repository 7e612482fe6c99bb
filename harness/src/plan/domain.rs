//! What plans are drawn from: a view of the target, the user's choices, what can be done to the
//! target here, and what has been learned about it.

use super::capabilities::Capabilities;
use super::choices::Choices;
use super::knowledge::{Facility, Knowledge};
use super::site::Site;
use super::{Factor, Plan};
use crate::target::suite::Suite;
use crate::target::{Program, Step, StepKind, Target};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Script,
    /// A suite of pytest or unittest. Any other suite is a command.
    PythonSuite,
    Command,
    Libraries,
}

#[derive(Clone, Copy)]
pub struct Domain<'a> {
    pub family: Family,
    /// Whether Python, if there is any, may be told to use `malloc`. A free-threaded build refuses to start then.
    pub python_takes_malloc: bool,
    /// With the dependencies that were learned by running.
    pub steps: &'a [Step],
    pub suite: Option<&'a Arc<Suite>>,
    pub choices: &'a Choices,
    pub can: &'a Capabilities,
    pub known: &'a Knowledge,
    /// Whether the trial will have a second thread or process. A fork has lost its parent's threads.
    pub concurrent: bool,
}

impl<'a> Domain<'a> {
    pub fn new(
        target: &'a Target,
        choices: &'a Choices,
        can: &'a Capabilities,
        known: &'a Knowledge,
    ) -> Self {
        let family = match target.program {
            Program::Script(_) => Family::Script,
            Program::Suite(_) if target.is_python() => Family::PythonSuite,
            Program::Command { .. } | Program::Suite(_) => Family::Command,
            Program::Libraries(_) => Family::Libraries,
        };
        let python_takes_malloc =
            can.python_malloc && family != Family::Libraries && !target.is_free_threaded();
        Self {
            family,
            python_takes_malloc,
            steps: &target.steps,
            suite: target.as_suite(),
            choices,
            can,
            known,
            concurrent: known.concurrent,
        }
    }

    /// Whether the user allows the factor to be varied.
    pub fn varies(&self, factor: Factor) -> bool {
        self.choices.vary.contains(&factor)
    }

    /// The factors that are allowed and can matter to this target.
    pub fn factors(&self) -> impl Iterator<Item = Factor> {
        self.choices.vary.iter().copied().filter(|factor| factor.definition().weight(self) > 0.0)
    }

    /// Whether a plan that was drawn earlier keeps to what has been learned since.
    pub fn allows(&self, plan: &Plan) -> bool {
        Factor::ALL.iter().all(|factor| factor.definition().is_allowed(plan, self))
    }

    /// Whether the target has been seen to use it.
    pub fn uses(&self, facility: Facility) -> bool {
        self.known.uses.contains(&facility)
    }

    pub fn may_use(&self, facility: Facility) -> bool {
        self.uses(facility) || !self.known.is_scouted
    }

    /// Whether anything runs in turns with the target's main code: threads, children, tasks or signal handlers.
    pub fn interleaves(&self) -> bool {
        self.concurrent || self.uses(Facility::Tasks) || self.uses(Facility::Signals)
    }

    /// Whether the agent runs the target.
    pub fn has_agent(&self) -> bool {
        matches!(self.family, Family::Script | Family::PythonSuite) && self.can.step
    }

    pub fn can_fork(&self) -> bool {
        self.can.preload && self.can.step || self.can.is_portable && self.has_agent()
    }

    pub fn can_watch_heap(&self) -> bool {
        self.can.preload && self.can.replace_allocator && self.varies(Factor::Alloc)
    }

    /// The position in `sequence` after its last import.
    pub fn after_imports(&self, sequence: &[usize]) -> usize {
        after_imports(sequence, self.steps)
    }

    /// Completes "a pause …", with what is known of the site's place in the source.
    pub fn describe_visit(&self, site: &Site, visit: Option<u32>) -> String {
        let place = site.describe(self.known.sites.get(site).and_then(|seen| seen.place.as_deref()));
        // A repro is shown without line numbers, so its text is what tells the line.
        let text = site.script_line().and_then(|line| crate::target::line_text(self.steps, line));
        let visit = match visit {
            None => ", on every visit".into(),
            Some(1) => String::new(),
            Some(visit) => format!(", on visit {visit}"),
        };
        format!("{place}{}{visit}", text.map(|text| format!(" (`{text}`)")).unwrap_or_default())
    }

    /// The same, with other knowledge of the target.
    pub fn knowing(self, known: &'a Knowledge) -> Self {
        Self { known, concurrent: known.concurrent, ..self }
    }

    /// A copy that stays as it is while the engine goes on learning.
    pub fn frozen(&self) -> FrozenDomain {
        let (steps, choices, can) = (self.steps.into(), self.choices.clone(), self.can.clone());
        FrozenDomain {
            family: self.family,
            python_takes_malloc: self.python_takes_malloc,
            steps,
            choices,
            can,
            known: self.known.clone(),
            suite: self.suite.cloned(),
        }
    }
}

/// The position in `sequence` after its last import, or that of its last step if that is an import.
pub fn after_imports(sequence: &[usize], steps: &[Step]) -> usize {
    let last = sequence.iter().rposition(|&step| steps[step].kind == StepKind::Import);
    last.map_or(0, |last| (last + 1).min(sequence.len() - 1))
}

/// A domain that owns its parts.
#[derive(Clone)]
pub struct FrozenDomain {
    family: Family,
    python_takes_malloc: bool,
    steps: Vec<Step>,
    suite: Option<Arc<Suite>>,
    choices: Choices,
    can: Capabilities,
    known: Knowledge,
}

impl FrozenDomain {
    pub fn get(&self) -> Domain<'_> {
        let Self { family, python_takes_malloc, steps, suite, choices, can, known } = self;
        Domain {
            family: *family,
            python_takes_malloc: *python_takes_malloc,
            suite: suite.as_ref(),
            steps,
            choices,
            can,
            known,
            concurrent: known.concurrent,
        }
    }
}
