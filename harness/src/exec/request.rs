//! What a supervisor is asked to run.

use super::variant::{Swap, Variant};
use crate::control;
use crate::plan::site::Role;
use crate::plan::{Factor, Plan};
use crate::target::Target;
use crate::target::suite::Selection;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Without one, it runs the target as the user named it.
    #[serde(skip)]
    pub variant: Option<Arc<Variant>>,
    pub plan: Plan,
    pub mode: Mode,
    pub probe: Probe,
    pub instruments: Instruments,
    /// A folder for the loader's account of the run, and the witness's of destructors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub linking_log: Option<PathBuf>,
    /// For an experiment: every object is held during the plan's collections before lines, so they only take time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frees_nothing: bool,
    /// For the tracer to make. A pool sets them where it cannot mount its swaps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redirects: Vec<Swap>,
    /// The tests of a suite that always fail, and those of them that crash or hang. The engine sets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fatal: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Start,
    /// Starts the target and pauses it after `depth` steps, in place of what the slot held.
    Snapshot { slot: usize, depth: usize },
    /// The plan must agree with the snapshot's on all that has already happened.
    Fork { slot: usize, depth: usize, shutdown: bool },
    /// Ends the job's snapshots.
    Retire,
    /// Keeps a CPU busy until it is stopped: company that shares nothing with the target.
    Busy,
    /// Starts the target and leaves it stopped at its first instruction, for a debugger.
    Debug,
}

/// Something to find out beside the outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Probe {
    #[default]
    None,
    /// The wrapped calls that the target makes.
    Sites,
    /// The instructions at which threads meet, from some time after the first one is created.
    /// Stepping through them distorts the run, so its outcome means nothing.
    Survey {
        after_micros: u32,
        /// The others wait while these threads can go on, which shows the paths of whoever comes first.
        lead: Role,
    },
    /// Every site that the shim logged and every pause, even of a trial that passes. It changes no run.
    Coverage,
    /// What the threads do at each point of the plan's schedule, or in each statement of Python.
    Trace,
    Files,
    Imports,
    /// All of its standard output.
    Listing,
    /// What the tests of a Python suite have changed in their process by the time that the last one begins.
    Leaks,
    Focus(Focus),
}

/// One kind of thing that happens in a trial, and how much of it to let happen and to observe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Focus {
    pub topic: Topic,
    /// The shim intervenes only on these occasions, counted from zero. The second is the first that is left out.
    pub span: (u32, u32),
    /// Whether the outcome has an observation of each.
    pub observes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[repr(u32)]
pub enum Topic {
    /// These five are the shim's interventions. This one is a block that the heap watches.
    Block = control::TOPIC_BLOCK,
    Draw = control::TOPIC_DRAW,
    Listing = control::TOPIC_LISTING,
    ShortRead = control::TOPIC_READ,
    ShortWrite = control::TOPIC_WRITE,
    /// A signal's handler begins.
    Handler,
    /// The garbage collector runs.
    Collection,
    /// ctypes cuts a value to an `int`.
    CutValue,
    /// A child that is held at its start has a descriptor.
    Inheritance,
}

impl Focus {
    pub fn on(topic: Topic) -> Self {
        Self { topic, span: (0, u32::MAX), observes: true }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Use {
    Never,
    #[default]
    AsNeeded,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instruments {
    pub shim: Use,
    pub tracer: Use,
    pub agent: Use,
    /// A view of the files that is the trial's own. The engine says when it is needed.
    pub isolation: Use,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tracing {
    Off,
    /// Threads and children are attached when they are noticed, which never stops them. So a run as
    /// written keeps its timing, and a crash in a thread that was missed has no stack.
    Lazy,
    /// Each thread and child stops for a moment as it is created.
    Eager,
}

impl Mode {
    /// For a fork, the steps that its parent had run.
    pub fn inherited(self) -> Option<usize> {
        if let Self::Fork { depth, .. } = self { Some(depth) } else { None }
    }
}

impl Use {
    fn given(self, needed: bool) -> bool {
        self == Self::Always || self == Self::AsNeeded && needed
    }
}

impl Request {
    pub fn start(plan: Plan) -> Self {
        Self { plan, ..Self::default() }
    }

    pub fn on(self, variant: &Arc<Variant>) -> Self {
        Self { variant: Some(variant.clone()), ..self }
    }

    pub(super) fn selection(&self) -> Selection<'_> {
        Selection { broken: &self.broken, fatal: &self.fatal, ..self.plan.selection() }
    }

    /// The same request without one factor. It keeps the instruments that the factor brings, since
    /// they shift the heap and the timing too, and so is the factor's sham.
    pub fn without(&self, factor: Factor, target: &Target) -> Self {
        let mut sham = Self { plan: self.plan.without(factor), ..self.clone() };
        let keep =
            |wanted: &mut Use, was: bool, is: bool| *wanted = if was && !is { Use::Always } else { *wanted };
        let (shim, agent, tracing) = (sham.uses_shim(), sham.uses_agent(target), sham.tracing());
        keep(&mut sham.instruments.shim, self.uses_shim(), shim);
        keep(&mut sham.instruments.agent, self.uses_agent(target), agent);
        keep(&mut sham.instruments.tracer, self.tracing() == Tracing::Eager, tracing == Tracing::Eager);
        sham
    }

    /// Whether it is a fresh start that only runs its plan, so that its outcome is evidence about that plan.
    pub fn is_ordinary_start(&self) -> bool {
        self.mode == Mode::Start && self.probe == Probe::None && self.linking_log.is_none()
    }

    pub(super) fn observes(&self, topic: Topic) -> bool {
        matches!(self.probe, Probe::Focus(focus) if focus.topic == topic && focus.observes)
    }

    fn is_forking(&self) -> bool {
        matches!(self.mode, Mode::Snapshot { .. } | Mode::Fork { .. })
    }

    /// A scout lists them too, so that a run knows every source file of its target.
    pub(super) fn logs_imports(&self) -> bool {
        matches!(self.probe, Probe::Imports | Probe::Sites)
    }

    pub fn uses_shim(&self) -> bool {
        let needed = self.is_forking() || self.probe == Probe::Sites || self.plan.needs().shim;
        self.plan.cpu.is_none() && self.instruments.shim.given(needed)
    }

    pub(super) fn uses_witness(&self) -> bool {
        self.instruments.shim != Use::Never && (self.plan.cpu.is_some() || self.linking_log.is_some())
    }

    pub fn uses_agent(&self, target: &Target) -> bool {
        let needed = self.is_forking()
            || self.logs_imports()
            || self.probe == Probe::Trace
            || self.observes(Topic::CutValue)
            || target.as_script().is_some_and(|script| script.rewritten.is_some())
            || self.plan.needs().agent;
        // Nothing else can tell how the tests of a suite end.
        target.is_python() && (self.instruments.agent.given(needed) || target.as_suite().is_some())
    }

    pub(super) fn tracing(&self) -> Tracing {
        let needed = self.is_forking()
            || !matches!(self.probe, Probe::None | Probe::Coverage)
            || !self.redirects.is_empty()
            || self.plan.needs().tracer;
        match self.instruments.tracer {
            Use::Never => Tracing::Off,
            tracer if tracer.given(needed) => Tracing::Eager,
            _ => Tracing::Lazy,
        }
    }
}
