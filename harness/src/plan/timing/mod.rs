//! The `timing` factor: pauses of single threads, schedules, CPU affinity and Python's switch interval.
//!
//! Scattered delays and stalls search at random, and need to know nothing of the target. Listed
//! delays aim at known sites, and are what a failure is pinned down to. A plan has either pauses or a
//! schedule, and never both.

mod draw;
mod leads;
mod recast;
mod schedule;
mod search;

pub use leads::{Course, Leads};
pub use recast::{Aim, Aims, Precision};
#[cfg(test)]
pub use schedule::Search;
pub use schedule::{MAX_LAG_MICROS, Moment, Schedule, Strategy, Switch, thread_name};

use super::site::{Point, Role, Site};
use super::{Definition, Domain, Needs, Plan, Rng, is_default};
use crate::target::Step;
use serde::{Deserialize, Serialize};

/// The processor has four debug registers.
pub const MAX_BREAKPOINTS: usize = 4;
/// The longest pause. A correct program must not mistake one for a timeout.
pub const MAX_MICROS: u32 = 50_000;

/// The points at which what asyncio's tasks wait for is delayed.
pub const TASK_POINTS: [Point; 3] = [Point::Job, Point::Ready, Point::Wake];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    #[serde(skip_serializing_if = "is_default")]
    pub one_cpu: bool,
    /// `sys.setswitchinterval`.
    #[serde(skip_serializing_if = "is_default")]
    pub switch_micros: Option<u32>,
    /// Over the wrapped calls.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Option<Scatter>,
    /// Over the lines of the user's own Python code.
    #[serde(skip_serializing_if = "is_default")]
    pub lines: Option<Scatter>,
    /// Over what asyncio's tasks wait for.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Option<Scatter>,
    /// Over the places in any Python code at which a signal can land.
    #[serde(skip_serializing_if = "is_default")]
    pub signals: Option<Scatter>,
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
    #[serde(skip_serializing_if = "is_default")]
    pub delays: Vec<Delay>,
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Option<Schedule>,
}

/// Delays at a seeded share of whatever sites the trial reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scatter {
    pub seed: u32,
    /// Out of 65,536.
    pub share: u32,
    pub micros: u32,
    /// Whether later visits to a site may be delayed, and not only the first.
    pub later: bool,
    /// Whether the lines of installed Python packages count too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub packages: bool,
}

/// Starves one running thread, wherever it is at a given time (as rr's chaos mode does).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stall {
    /// Counted from the creation of the first thread or process.
    pub after_micros: u32,
    /// Chooses among the threads that are running.
    pub choice: u8,
    pub micros: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delay {
    /// Counted from one. Without it, every visit is delayed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub visit: Option<u32>,
    pub micros: u32,
    pub site: Site,
}

impl Timing {
    pub fn pauses(&self) -> bool {
        self.is_scattered() || !self.delays.is_empty() || self.schedule.is_some()
    }

    /// Whether it pauses at places that it does not list.
    pub fn is_scattered(&self) -> bool {
        self.scatters().next().is_some()
            || self.stall.is_some()
            || self.schedule.as_ref().is_some_and(|it| it.search.is_some())
    }

    fn scatters(&self) -> impl Iterator<Item = Scatter> {
        [self.calls, self.lines, self.tasks, self.signals].into_iter().flatten()
    }

    pub fn of(schedule: Schedule) -> Self {
        Self { schedule: Some(schedule), ..Self::default() }
    }

    pub fn switches(&self) -> &[Switch] {
        self.schedule.as_ref().map_or(&[], |schedule| &schedule.switches)
    }

    /// The listed places at which it holds a thread back.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        let preemptions = self.switches().iter().filter_map(|switch| switch.at.site());
        self.delays.iter().map(|delay| &delay.site).chain(preemptions)
    }

    pub fn sites_mut(&mut self) -> impl Iterator<Item = &mut Site> {
        let switches = self.schedule.iter_mut().flat_map(|schedule| &mut schedule.switches);
        self.delays.iter_mut().map(|delay| &mut delay.site).chain(switches.filter_map(|it| it.at.site_mut()))
    }

    /// Python lets each thread run until it blocks, since none runs for a whole second.
    pub fn calm() -> Self {
        Self { switch_micros: Some(1_000_000), ..Self::default() }
    }

    pub fn needs_tracer(&self) -> bool {
        self.stall.is_some() || self.schedule.is_some() || self.delays_at(Point::Instruction).next().is_some()
    }

    pub fn delays_calls(&self) -> bool {
        self.calls.is_some()
            || self.schedule.is_some()
            || self.delays.iter().any(|delay| matches!(delay.site.point, Point::Before(_) | Point::After(_)))
    }

    pub fn pauses_at_lines(&self) -> bool {
        self.lines.is_some() || self.delays_at(Point::Line).next().is_some()
    }

    pub fn delays_tasks(&self) -> bool {
        self.tasks.is_some() || self.delays.iter().any(|it| TASK_POINTS.contains(&it.site.point))
    }

    pub fn awaits_signals(&self) -> bool {
        self.signals.is_some() || self.delays_at(Point::Signal).next().is_some()
    }

    pub fn delays_at(&self, point: Point) -> impl Iterator<Item = &Delay> {
        self.delays.iter().filter(move |delay| delay.site.point == point)
    }

    /// No more delays of one kind begin once this much time went into them.
    pub fn budget_micros(&self) -> u32 {
        let listed = self
            .delays
            .iter()
            .map(|delay| delay.micros.saturating_mul(if delay.visit.is_some() { 1 } else { 16 }));
        let scattered = self.scatters().map(|scatter| scatter.micros.saturating_mul(10));
        listed
            .chain(scattered)
            .chain(self.schedule.as_ref().map(|_| MAX_LAG_MICROS))
            .fold(0, u32::saturating_add)
            .min(500_000)
    }

    /// The same timing with exactly the delays or the switches that a trial logged, if it logged any.
    pub fn pinned(&self, fired: &[Delay], switches: Option<&[Switch]>) -> Option<Self> {
        if let Some(schedule) = &self.schedule {
            return Some(Self::of(schedule.listing(switches?.into())));
        }
        // Each process of a trial counts its own visits, so a pause may have been logged several times.
        let mut seen = std::collections::BTreeSet::new();
        let distinct = fired.iter().filter(|delay| seen.insert((&delay.site, delay.visit)));
        let delays = distinct.take(crate::control::MAX_DELAYS).cloned().collect();
        (!fired.is_empty()).then(|| Self {
            delays,
            one_cpu: self.one_cpu,
            switch_micros: self.switch_micros,
            ..Self::default()
        })
    }

    /// Scales all pauses alike, so that they also outlast the other threads' work on a busy machine.
    pub fn lengthen(&mut self) {
        /// A busy machine gives a thread that is ready its turn within a few time slices of 3 ms. So the
        /// longest pause should near the first figure, and the shortest reach the second.
        const LONGEST: u32 = 12_000;
        const SHORTEST: u32 = 5000;
        const MOST_TIMES: u32 = 8;
        let lengths = self.delays.iter().map(|delay| delay.micros.max(1));
        let (Some(least), Some(most)) = (lengths.clone().min(), lengths.max()) else { return };
        let wanted = (LONGEST / most).max(SHORTEST.div_ceil(least));
        let factor = wanted.min(MOST_TIMES).min(MAX_MICROS / most).max(1);
        self.delays.iter_mut().for_each(|delay| delay.micros *= factor);
    }
}

impl Delay {
    pub fn describe(&self, domain: &Domain) -> String {
        let (place, millis) =
            (domain.describe_visit(&self.site, self.visit), f64::from(self.micros) / 1000.0);
        let pause = format!("a {millis:.digits$} ms pause", digits = usize::from(millis < 9.95));
        match (self.site.point, self.site.thread) {
            (Point::Signal, _) => {
                format!("a signal that lands {}", place.trim_end_matches(", on every visit"))
            }
            (Point::Job | Point::Ready | Point::Wake, _) => format!("{pause} {place}"),
            (Point::Child, _) => format!("{pause} of a child process {place}"),
            (_, Role::Main) => format!("{pause} of the main thread {place}"),
            (_, Role::Spawned) => format!("{pause} of a spawned thread {place}"),
        }
    }
}

pub struct TimingFactor;

impl Definition for TimingFactor {
    fn weight(&self, domain: &Domain) -> f64 {
        if domain.interleaves() { 0.8 } else { 0.1 }
    }

    fn sample(&self, plan: &mut Plan, domain: &Domain, rng: &mut Rng) {
        plan.timing = Timing::sample(&plan.cut.tests, domain, rng);
    }

    fn sample_fork(&self, plan: &mut Plan, _: usize, domain: &Domain, rng: &mut Rng) {
        self.sample(plan, domain, rng);
    }

    fn nudge(&self, plan: &mut Plan, domain: &Domain, rng: &mut Rng) {
        plan.timing.nudge(domain, rng);
    }

    fn simpler(&self, plan: &Plan) -> Vec<Plan> {
        let less = |change: &dyn Fn(&mut Timing)| plan.changed(|plan| change(&mut plan.timing));
        if let Some(schedule) = &plan.timing.schedule {
            return schedule
                .simpler()
                .into_iter()
                .map(|it| plan.changed(|plan| plan.timing = Timing::of(it)))
                .collect();
        }
        let count = plan.timing.delays.len();
        let mut plans = vec![
            less(&|timing| timing.calls = None),
            less(&|timing| timing.lines = None),
            less(&|timing| timing.stall = None),
            less(&|timing| (timing.tasks, timing.signals) = (None, None)),
        ];
        let mut chunk = count;
        while chunk > 0 {
            let starts = (0..count).step_by(chunk);
            plans.extend(
                starts.map(|at| less(&|timing| drop(timing.delays.drain(at..count.min(at + chunk))))),
            );
            chunk /= 2;
        }
        plans.retain(|it| {
            let holds_child = it.timing.delays_at(Point::Child).next().is_some();
            !holds_child || it.timing.staggers_spawns() == plan.timing.staggers_spawns()
        });
        plans.push(less(&|timing| timing.one_cpu = false));
        plans.push(less(&|timing| timing.switch_micros = None));
        plans
    }

    fn validate(&self, plan: &Plan, _: &[Step]) -> Result<(), String> {
        let rest = Timing { schedule: None, ..plan.timing.clone() };
        match plan.timing.schedule.is_some() && rest.pauses() {
            true => Err("the plan has both a schedule and pauses, and can have only one of them".into()),
            false => Ok(()),
        }
    }

    fn needs(&self, plan: &Plan) -> Needs {
        let timing = &plan.timing;
        let agent = timing.switch_micros.is_some()
            || timing.pauses_at_lines()
            || timing.delays_tasks()
            || timing.awaits_signals();
        Needs { shim: timing.delays_calls(), agent, tracer: timing.pauses() }
    }

    fn clear_late_part(&self, plan: &mut Plan) {
        plan.timing = Timing::default();
    }

    fn has_late_part(&self, plan: &Plan) -> bool {
        !is_default(&plan.timing)
    }

    fn retain_lines(&self, plan: &mut Plan, keeps: &mut dyn FnMut(&mut Site) -> bool) {
        plan.timing.delays.retain_mut(|delay| !delay.site.point.is_in_python() || keeps(&mut delay.site));
    }

    fn is_tied_to_build(&self, plan: &Plan) -> bool {
        plan.timing.is_scattered()
            || plan.timing.schedule.is_some()
            || plan.timing.sites().any(Site::is_in_code)
    }

    fn recast(&self, plan: &mut Plan, aims: &Aims, domain: &Domain, rng: &mut Rng) {
        match plan.timing.moved(aims, domain, rng) {
            Some(timing) => plan.timing = timing,
            None => self.sample(plan, domain, rng),
        }
    }

    fn describe(&self, plan: &Plan, domain: &Domain) -> Vec<String> {
        let timing = &plan.timing;
        let mut phrases: Vec<_> = timing.delays.iter().map(|delay| delay.describe(domain)).collect();
        phrases.extend(timing.calls.map(|_| "pauses at some of the thread and lock calls".into()));
        phrases.extend(timing.lines.map(|_| "pauses between some lines of Python".into()));
        phrases.extend(timing.tasks.map(|_| "delays of some of what asyncio waits for".into()));
        phrases.extend(timing.signals.map(|_| "signals that land at some lines of Python".into()));
        phrases.extend(timing.stall.map(|_| "one thread starved for a moment".into()));
        phrases.extend(timing.schedule.iter().flat_map(|schedule| schedule.describe(domain)));
        phrases.extend(timing.one_cpu.then(|| "a single CPU".into()));
        phrases.extend(
            timing.switch_micros.map(|micros| format!("sys.setswitchinterval({})", f64::from(micros) / 1e6)),
        );
        phrases
    }
}
