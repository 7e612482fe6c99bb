//! The `timing` factor: pauses of single threads, CPU affinity and Python's switch interval.
//!
//! Scattered delays and stalls search blindly, and need to know nothing of the target. Listed
//! delays aim at known sites, and are what a failure is pinned down to.

use super::site::{Call, Point, Role, Site};
use super::{Knob, Plan, Rng, Space, is_default, log_uniform, pick};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde::{Deserialize, Serialize};

/// The processor has four debug registers.
pub const MAX_BREAKPOINTS: usize = 4;
/// The longest pause. A correct program must not mistake one for a timeout.
pub const MAX_MICROS: u32 = 50_000;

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
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
    #[serde(skip_serializing_if = "is_default")]
    pub delays: Vec<Delay>,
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
        self.is_scattered() || !self.delays.is_empty()
    }

    /// Whether it pauses at places that it does not list.
    pub fn is_scattered(&self) -> bool {
        self.calls.is_some() || self.lines.is_some() || self.stall.is_some()
    }

    pub fn needs_tracer(&self) -> bool {
        self.stall.is_some() || self.delays_at(Point::Instruction).next().is_some()
    }

    pub fn delays_calls(&self) -> bool {
        self.calls.is_some()
            || self.delays.iter().any(|delay| matches!(delay.site.point, Point::Before(_) | Point::After(_)))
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
        let scattered =
            [self.calls, self.lines].into_iter().flatten().map(|scatter| scatter.micros.saturating_mul(10));
        listed.chain(scattered).fold(0, u32::saturating_add).min(500_000)
    }

    /// The same timing with exactly the delays that a trial logged.
    pub fn pinned(&self, fired: &[Delay]) -> Self {
        // Each process of a trial counts its own visits, so a pause may have been logged several times.
        let mut seen = std::collections::BTreeSet::new();
        let distinct = fired.iter().filter(|delay| seen.insert((&delay.site, delay.visit)));
        let delays = distinct.take(crate::control::MAX_DELAYS).cloned().collect();
        Self { calls: None, lines: None, stall: None, delays, ..*self }
    }

    /// Scales all pauses alike, so that the longest nears `longest` and the shortest reaches `shortest`.
    pub fn lengthen(&mut self, longest: u32, shortest: u32) {
        const MOST_TIMES: u32 = 8;
        let lengths = self.delays.iter().map(|delay| delay.micros.max(1));
        let (Some(least), Some(most)) = (lengths.clone().min(), lengths.max()) else { return };
        let wanted = (longest / most).max(shortest.div_ceil(least));
        let factor = wanted.min(MOST_TIMES).min(MAX_MICROS / most).max(1);
        self.delays.iter_mut().for_each(|delay| delay.micros *= factor);
    }

    /// Makes a creator wait for its new threads to get going, which on a busy machine they do late.
    /// The other pauses are made to outlast that wait.
    pub fn give_head_start(&mut self, micros: u32, space: &Space, rng: &mut Rng) {
        let is_creation = |site: &&Site| matches!(site.point, Point::After(Call::ThreadCreate | Call::Fork));
        let creations = space.sites.keys().filter(is_creation).filter(|_| space.can_preload);
        // A fork that follows the threads is less often where they need the time.
        let forks_too = rng.random_bool(0.3)
            || !creations.clone().any(|site| site.point == Point::After(Call::ThreadCreate));
        let Some(site) =
            creations.filter(|site| forks_too || site.point != Point::After(Call::Fork)).choose(rng)
        else {
            return;
        };
        self.delays.retain(|delay| delay.site != *site);
        self.delays.iter_mut().for_each(|delay| delay.micros = (delay.micros + 3 * micros).min(MAX_MICROS));
        let last = space.sites[site].visits.max(1);
        self.delays.push(Delay {
            site: site.clone(),
            visit: (last == 1 || rng.random_bool(0.7)).then_some(last),
            micros,
        });
    }

    fn sample(space: &Space, rng: &mut Rng) -> Self {
        let script = space.has_agent();
        let mut timing = Self {
            one_cpu: rng.random_bool(0.15),
            switch_micros: (script && rng.random_bool(0.3)).then(|| log_uniform(1, 1000, rng)),
            ..Self::default()
        };
        let (instructions, calls): (Vec<_>, Vec<_>) =
            space.sites.keys().partition(|site| site.point == Point::Instruction);
        let calls: Vec<_> = calls.into_iter().filter(|site| site.point != Point::Line).collect();
        // Threads that share no wrapped lock meet in their own code, as Rust's do.
        let locks_are_seen = calls
            .iter()
            .any(|site| space.sites[*site].shared && matches!(site.point, Point::Before(Call::MutexLock)));
        let is_rare = |site: &&Site| {
            let seen = &space.sites[*site];
            seen.shared && seen.visits <= 3 && matches!(site.point, Point::Before(_))
        };
        let rare: Vec<_> = calls.iter().copied().filter(is_rare).collect();
        let weight = |possible: bool, weight: f64| if possible { weight } else { 0.0 };
        let strategies = [
            (Strategy::None, 0.5),
            (Strategy::Scatter, weight(space.can_preload, 3.0)),
            (Strategy::Calls, weight(space.can_preload && !calls.is_empty(), 3.0)),
            (
                Strategy::Instructions,
                weight(space.can_trace && !instructions.is_empty(), if locks_are_seen { 3.0 } else { 6.0 }),
            ),
            (Strategy::Interleave, weight(space.can_preload && rare.len() > 2, 2.0)),
            (Strategy::Stall, weight(space.can_trace, 0.7)),
            (Strategy::Lines, weight(script, 3.0)),
        ];
        match strategies
            .choose_weighted(rng, |(_, weight)| *weight)
            .map_or(Strategy::None, |(strategy, _)| *strategy)
        {
            Strategy::None => {}
            Strategy::Scatter => timing.calls = Some(Scatter::sample(calls.len().max(10), space, rng)),
            Strategy::Lines => timing.lines = Some(Scatter::sample(24, space, rng)),
            Strategy::Calls => timing.delays = aim(&calls, pick(&[1, 2, 2, 3, 4], rng), space, rng),
            Strategy::Instructions => {
                timing.delays = aim(&instructions, pick(&[1, 1, 2, 3, MAX_BREAKPOINTS], rng), space, rng)
            }
            Strategy::Interleave => timing.delays = interleave(&rare, space, rng),
            Strategy::Stall => {
                let after_micros = log_uniform(20, space.typical.as_micros().min(60_000_000) as u32, rng);
                timing.stall = Some(Stall { after_micros, choice: rng.random(), micros: length(space, rng) });
            }
        }
        if !timing.delays.is_empty() && rng.random_bool(0.6) {
            timing.give_head_start(log_uniform(700, 4000, rng), space, rng);
        }
        // A thread that outlives `main` needs the process to linger before it can do harm.
        if space.can_preload && rng.random_bool(0.3) {
            let micros = (2 * length(space, rng)).min(MAX_MICROS);
            timing.delays.push(Delay { site: Site::end_of_exit(), visit: Some(1), micros });
        }
        timing
    }
}

#[derive(Clone, Copy)]
enum Strategy {
    None,
    Scatter,
    Calls,
    Instructions,
    Interleave,
    Stall,
    Lines,
}

/// A pause has to outlast what the other thread still has to do, which takes longer in a slow target.
fn length(space: &Space, rng: &mut Rng) -> u32 {
    let longest = (space.typical.as_micros() / 2).clamp(8000, MAX_MICROS.into());
    log_uniform(400, longest as u32, rng)
}

/// Draws sites that threads share, and sites that are seldom visited, more often than the rest.
fn aim(sites: &[&Site], count: usize, space: &Space, rng: &mut Rng) -> Vec<Delay> {
    let weight = |site: &&Site| {
        let seen = &space.sites[*site];
        (if seen.shared { 12.0 } else { 1.0 }) / f64::from(seen.visits.max(1)).powf(0.25)
    };
    let chosen: Vec<_> = sites.sample_weighted(rng, count, weight).into_iter().flatten().collect();
    let delay = |site: &&Site| {
        let visits = space.sites[*site].visits.max(1);
        let visit = match rng.random_range(0..8) {
            0..3 => Some(1),
            3 => Some(visits),
            4 if visits > 1 => None,
            4 | 5 => Some(rng.random_range(1..=visits)),
            _ => Some(log_uniform(1, visits, rng)),
        };
        Delay { site: (*site).clone(), visit, micros: length(space, rng) }
    };
    chosen.into_iter().map(delay).collect()
}

/// Pauses at many seldom-visited sites at once, each for a like time. That shuffles the threads'
/// critical sections among one another, which finds a bug that needs several orderings together.
fn interleave(sites: &[&Site], space: &Space, rng: &mut Rng) -> Vec<Delay> {
    const MOST: usize = 12;
    let longest = length(space, rng).clamp(1500, 8000);
    let chosen: Vec<_> = sites.sample(rng, MOST).collect();
    let delay = |site: &&Site| {
        let visit = Some(rng.random_range(1..=space.sites[*site].visits.max(1)));
        Delay { site: (*site).clone(), visit, micros: rng.random_range(100..=longest) }
    };
    chosen.into_iter().map(delay).collect()
}

/// A site a little earlier or later in the same code, or else the same one.
fn neighbour(site: &Site, space: &Space, rng: &mut Rng) -> Site {
    let is_alike =
        |other: &&Site| other.module == site.module && other.thread == site.thread && *other != site;
    let earlier = space.sites.range(..site).map(|(other, _)| other).rev().filter(is_alike).take(2);
    let later = space.sites.range(site..).map(|(other, _)| other).filter(is_alike).take(3);
    earlier.chain(later).choose(rng).unwrap_or(site).clone()
}

impl Scatter {
    /// Aims at a handful of delays among about `sites` sites.
    fn sample(sites: usize, space: &Space, rng: &mut Rng) -> Self {
        let share = (log_uniform(2, 16, rng) << 16) / sites.min(1 << 16) as u32;
        Self {
            seed: rng.random(),
            share: share.min(1 << 15),
            micros: length(space, rng).max(1500),
            later: rng.random_bool(0.4),
        }
    }
}

impl Delay {
    pub fn describe(&self, space: &Space) -> String {
        let seen = space.sites.get(&self.site);
        let site = self.site.describe(seen.and_then(|seen| seen.place.as_deref()));
        let thread = match self.site.thread {
            Role::Main => "the main thread",
            Role::Spawned => "a spawned thread",
        };
        let visit = match self.visit {
            None => ", on every visit".into(),
            Some(1) => String::new(),
            Some(visit) => format!(", on visit {visit}"),
        };
        let millis = f64::from(self.micros) / 1000.0;
        let digits = usize::from(millis < 9.95);
        format!("a {millis:.digits$} ms pause of {thread} {site}{visit}")
    }
}

pub struct TimingKnob;

impl Knob for TimingKnob {
    fn name(&self) -> &'static str {
        "timing"
    }

    fn weight(&self, space: &Space) -> f64 {
        if space.concurrent { 0.8 } else { 0.1 }
    }

    fn is_on(&self, plan: &Plan) -> bool {
        !is_default(&plan.timing)
    }

    fn clear(&self, plan: &mut Plan) {
        plan.timing = Timing::default();
    }

    fn sample(&self, plan: &mut Plan, space: &Space, rng: &mut Rng) {
        plan.timing = Timing::sample(space, rng);
    }

    fn sample_fork(&self, plan: &mut Plan, _: usize, space: &Space, rng: &mut Rng) {
        self.sample(plan, space, rng);
    }

    fn nudge(&self, plan: &mut Plan, space: &Space, rng: &mut Rng) {
        let (timing, other) = (&mut plan.timing, Timing::sample(space, rng));
        if timing.delays.is_empty() {
            return *timing = other;
        }
        let at = rng.random_range(0..timing.delays.len());
        let delay = &mut timing.delays[at];
        match rng.random_range(0..16) {
            8 | 9 => delay.site = neighbour(&delay.site, space, rng),
            10 | 11 => drop(timing.delays.remove(at)),
            0 | 1 => delay.micros = (delay.micros * 3).min(MAX_MICROS),
            4 | 5 => timing.give_head_start(log_uniform(700, 4000, rng), space, rng),
            6 | 7 => {
                timing.delays.iter_mut().for_each(|delay| delay.micros = (delay.micros * 3).min(MAX_MICROS))
            }
            2 => delay.visit = pick(&[None, Some(1), delay.visit.map(|visit| visit + 1)], rng),
            3 => (timing.one_cpu, timing.switch_micros) = (!timing.one_cpu, other.switch_micros),
            // A second pause elsewhere often settles an ordering that the first leaves to chance.
            _ => {
                timing.delays.extend(other.delays.into_iter().take(2));
                (timing.calls, timing.lines) = (other.calls, other.lines);
            }
        }
    }

    fn simpler(&self, plan: &Plan) -> Vec<Plan> {
        let less = |change: &dyn Fn(&mut Timing)| plan.changed(|plan| change(&mut plan.timing));
        let count = plan.timing.delays.len();
        let mut plans = vec![
            less(&|timing| timing.calls = None),
            less(&|timing| timing.lines = None),
            less(&|timing| timing.stall = None),
        ];
        let mut chunk = count;
        while chunk > 0 {
            let starts = (0..count).step_by(chunk);
            plans.extend(
                starts.map(|at| less(&|timing| drop(timing.delays.drain(at..count.min(at + chunk))))),
            );
            chunk /= 2;
        }
        plans.push(less(&|timing| timing.one_cpu = false));
        plans.push(less(&|timing| timing.switch_micros = None));
        plans
    }

    fn describe(&self, plan: &Plan, space: &Space) -> Vec<String> {
        let timing = &plan.timing;
        let mut phrases: Vec<_> = timing.delays.iter().map(|delay| delay.describe(space)).collect();
        phrases.extend(timing.calls.map(|_| "pauses at some of the thread and lock calls".into()));
        phrases.extend(timing.lines.map(|_| "pauses between some lines of Python".into()));
        phrases.extend(timing.stall.map(|_| "one thread starved for a moment".into()));
        phrases.extend(timing.one_cpu.then(|| "a single CPU".into()));
        phrases.extend(
            timing.switch_micros.map(|micros| format!("sys.setswitchinterval({})", f64::from(micros) / 1e6)),
        );
        phrases
    }
}
