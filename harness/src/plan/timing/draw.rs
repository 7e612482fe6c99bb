//! Draws where and for how long threads are paused.
//!
//! The weights and lengths were tuned on the race specimens in `targets/`, on two cores.

use super::{Delay, MAX_BREAKPOINTS, MAX_MICROS, Scatter, Schedule, Stall, Timing};
use crate::plan::site::{Call, Point, Site};
use crate::plan::{Domain, Facility, Rng, log_uniform, pick};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

impl Timing {
    /// Makes a creator wait for its new threads to get going, which on a busy machine they do late.
    /// The other pauses are made to outlast that wait.
    pub fn give_head_start(&mut self, micros: u32, domain: &Domain, rng: &mut Rng) {
        let is_creation = |site: &&Site| matches!(site.point, Point::After(Call::ThreadCreate | Call::Fork));
        let creations = domain.known.sites.keys().filter(is_creation).filter(|_| domain.can.preload);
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
        let last = domain.known.sites[site].visits.max(1);
        self.delays.push(Delay {
            site: site.clone(),
            visit: (last == 1 || rng.random_bool(0.7)).then_some(last),
            micros,
        });
    }

    /// Python switches threads only at these pauses, and where a thread waits.
    pub fn calm_between_lines(domain: &Domain, rng: &mut Rng) -> Self {
        Self { lines: Some(Scatter { packages: true, ..Scatter::sample(24, domain, rng) }), ..Self::calm() }
    }

    /// Keeps a descriptor open until another thread has started a child, and keeps that child from calling `exec`
    /// for longer still. `close` is a site of that call.
    pub fn across_spawn((close, visit): (&Site, Option<u32>), child: u32, micros: u32) -> Self {
        let child = Delay { site: Site::child(), visit: Some(child), micros: (3 * micros).min(MAX_MICROS) };
        Self { delays: vec![Delay { site: close.clone(), visit, micros }, child], ..Self::default() }
    }

    /// Starts like threads one after another, so that they reach each site in the order of their creation. Visits
    /// are counted for all of them together, and would otherwise fall to whichever is quicker.
    pub fn staggered(mut self, micros: u32, domain: &Domain) -> Option<Self> {
        let creations =
            domain.known.sites.iter().filter(|(site, _)| site.point == Point::After(Call::ThreadCreate));
        let (site, _) = creations.filter(|(_, seen)| seen.visits > 1).min_by_key(|(_, seen)| seen.visits)?;
        self.delays.push(Delay { site: site.clone(), visit: None, micros });
        Some(self)
    }

    /// Whether it holds a child, in threads that it starts one after another. No schedule can order those, and a few
    /// runs seldom show that their order is left to chance without that.
    pub fn staggers_spawns(&self) -> bool {
        self.delays_at(Point::Child).next().is_some()
            && self.delays_at(Point::After(Call::ThreadCreate)).any(|delay| delay.visit.is_none())
    }

    /// Changes one pause, or adds another.
    pub(super) fn nudge(&mut self, domain: &Domain, rng: &mut Rng) {
        if self.schedule.is_some() {
            return *self = Self::of(Schedule::sample(&[], domain, rng));
        } else if self.delays.is_empty() {
            return *self = Self::sample(&[], domain, rng);
        }
        let other = Self::sample_pauses(&[], domain, rng);
        let at = rng.random_range(0..self.delays.len());
        let delay = &mut self.delays[at];
        match rng.random_range(0..16) {
            8 | 9 => delay.site = neighbour(&delay.site, domain, rng),
            10 | 11 => drop(self.delays.remove(at)),
            0 | 1 => delay.micros = (delay.micros * 3).min(MAX_MICROS),
            4 | 5 => self.give_head_start(log_uniform(700, 4000, rng), domain, rng),
            6 | 7 => {
                self.delays.iter_mut().for_each(|delay| delay.micros = (delay.micros * 3).min(MAX_MICROS))
            }
            2 => delay.visit = pick(&[None, Some(1), delay.visit.map(|visit| visit + 1)], rng),
            3 => {
                (self.one_cpu, self.switch_micros) =
                    (!self.one_cpu && !domain.can.is_portable, other.switch_micros)
            }
            // A second pause elsewhere often settles an ordering that the first leaves to chance.
            _ => {
                self.delays.extend(other.delays.into_iter().take(2));
                (self.calls, self.lines) = (other.calls, other.lines);
            }
        }
    }

    /// `tests` are those that the trial runs, if it runs only some of a suite.
    pub(super) fn sample(tests: &[usize], domain: &Domain, rng: &mut Rng) -> Self {
        if let Some(schedule) = Schedule::maybe_guided(domain, rng) {
            return Self::of(schedule);
        }
        // The first tests of a suite would use up a schedule's points.
        let is_whole_suite = tests.is_empty() && domain.suite.is_some_and(|suite| suite.tests.len() > 1);
        let share = if is_whole_suite { 0.1 } else { 0.5 } * domain.known.schedules.fitness();
        match Schedule::is_possible(domain) && rng.random_bool(share) {
            true => Self::of(Schedule::sample(tests, domain, rng)),
            false => Self::sample_pauses(tests, domain, rng),
        }
    }

    fn sample_pauses(tests: &[usize], domain: &Domain, rng: &mut Rng) -> Self {
        let script = domain.has_agent();
        let mut timing = Self {
            one_cpu: rng.random_bool(0.15) && !domain.can.is_portable,
            switch_micros: (script && rng.random_bool(0.3)).then(|| log_uniform(1, 1000, rng)),
            ..Self::default()
        };
        let (mut instructions, calls): (Vec<_>, Vec<_>) =
            domain.known.sites.keys().partition(|site| site.point == Point::Instruction);
        instructions.retain(|site| domain.known.tests.may_reach(tests, site));
        let calls: Vec<_> = calls.into_iter().filter(|site| site.point.is_at_thread_call()).collect();
        // Threads that share no wrapped lock meet in their own code, as Rust's do.
        let locks_are_seen = calls.iter().any(|site| {
            domain.known.sites[*site].shared && matches!(site.point, Point::Before(Call::MutexLock))
        });
        let is_rare = |site: &&Site| {
            let seen = &domain.known.sites[*site];
            seen.shared && seen.visits <= 3 && matches!(site.point, Point::Before(_))
        };
        let rare: Vec<_> = calls.iter().copied().filter(is_rare).collect();
        let weight = |possible: bool, weight: f64| if possible { weight } else { 0.0 };
        let closes: Vec<_> =
            domain.known.sites.iter().filter(|(site, _)| site.point == Point::Before(Call::Close)).collect();
        let (has_signals, has_children) =
            (domain.uses(Facility::Signals), domain.uses(Facility::ChildrenBesideThreads));
        // Without threads, the other strategies have next to nothing to find.
        let special = if domain.concurrent { 10.0 } else { 30.0 };
        let strategies = [
            (Strategy::Tasks, weight(script && domain.uses(Facility::Tasks), special)),
            (Strategy::Landing, weight(script && has_signals && domain.can.pause_lines, special)),
            (Strategy::NativeLanding, weight(!script && has_signals && !calls.is_empty(), special)),
            (Strategy::Spawn, weight(has_children && domain.can.trace && !closes.is_empty(), 6.0)),
            (Strategy::None, 0.5),
            (Strategy::Scatter, weight(domain.can.preload, 3.0)),
            (Strategy::Calls, weight(domain.can.preload && !calls.is_empty(), 3.0)),
            (
                Strategy::Instructions,
                weight(domain.can.trace && !instructions.is_empty(), if locks_are_seen { 3.0 } else { 6.0 }),
            ),
            (Strategy::Interleave, weight(domain.can.preload && rare.len() > 2, 2.0)),
            (Strategy::Stall, weight(domain.can.trace, 0.7)),
            (Strategy::Lines, weight(script && domain.can.pause_lines, 3.0)),
        ];
        match strategies
            .choose_weighted(rng, |(_, weight)| *weight)
            .map_or(Strategy::None, |(strategy, _)| *strategy)
        {
            Strategy::None => {}
            Strategy::Tasks => {
                let micros = pick(&[MAX_MICROS, log_uniform(2000, MAX_MICROS, rng)], rng);
                let (share, later) = (pick(&[1 << 16, 1 << 15, 1 << 13], rng), rng.random_bool(0.3));
                timing.tasks = Some(Scatter { seed: rng.random(), share, micros, later, packages: false });
            }
            Strategy::Landing => {
                let scatter = Scatter::sample(log_uniform(24, 200, rng) as usize, domain, rng);
                timing.signals = Some(Scatter { micros: MAX_MICROS, later: false, ..scatter });
            }
            // A thread that spends most of its time in one pause gets its signals there.
            Strategy::NativeLanding => {
                let (site, micros) = (pick(&calls, rng).clone(), log_uniform(4000, 30_000, rng));
                return Self { delays: vec![Delay { site, visit: None, micros }], ..timing };
            }
            Strategy::Spawn => {
                let (site, seen) = pick(&closes, rng);
                let close = (site, Some(pick(&[1, log_uniform(1, seen.visits, rng)], rng)));
                return Self::across_spawn(close, log_uniform(1, 3, rng), log_uniform(2000, 30_000, rng));
            }
            Strategy::Scatter => timing.calls = Some(Scatter::sample(calls.len().max(10), domain, rng)),
            Strategy::Lines if rng.random_bool(0.35) => {
                let sites = log_uniform(24, 400, rng) as usize;
                timing.lines = Some(Scatter { packages: true, ..Scatter::sample(sites, domain, rng) });
            }
            Strategy::Lines => timing.lines = Some(Scatter::sample(24, domain, rng)),
            Strategy::Calls => timing.delays = aim(&calls, pick(&[1, 2, 2, 3, 4], rng), domain, rng),
            Strategy::Instructions => {
                timing.delays = aim(&instructions, pick(&[1, 1, 2, 3, MAX_BREAKPOINTS], rng), domain, rng)
            }
            Strategy::Interleave => timing.delays = interleave(&rare, domain, rng),
            Strategy::Stall => {
                let after_micros =
                    log_uniform(20, domain.known.typical.as_micros().min(60_000_000) as u32, rng);
                timing.stall =
                    Some(Stall { after_micros, choice: rng.random(), micros: length(domain, rng) });
            }
        }
        if !timing.delays.is_empty() && rng.random_bool(0.6) {
            timing.give_head_start(log_uniform(700, 4000, rng), domain, rng);
        }
        // A fork does harm only once another thread has come far enough to hold something.
        let forks = calls.iter().filter(|site| has_children && site.point == Point::Before(Call::Fork));
        if let Some(&site) = forks.choose(rng).filter(|_| rng.random()) {
            let visit = Some(log_uniform(1, domain.known.sites[site].visits, rng));
            let site = if script && domain.can.pause_lines { Site::python_fork() } else { site.clone() };
            timing.delays.push(Delay { site, visit, micros: log_uniform(2000, 30_000, rng) });
        }
        // A thread that outlives `main` needs the process to linger before it can do harm.
        if domain.can.preload && rng.random_bool(0.3) {
            let micros = (2 * length(domain, rng)).min(MAX_MICROS);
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
    Tasks,
    Landing,
    NativeLanding,
    Spawn,
}

/// A pause has to outlast what the other thread still has to do, which takes longer in a slow target.
fn length(domain: &Domain, rng: &mut Rng) -> u32 {
    let longest = (domain.known.typical.as_micros() / 2).clamp(8000, MAX_MICROS.into());
    log_uniform(400, longest as u32, rng)
}

/// Draws sites that threads share, and sites that are seldom visited, more often than the rest.
fn aim(sites: &[&Site], count: usize, domain: &Domain, rng: &mut Rng) -> Vec<Delay> {
    let weight = |site: &&Site| {
        let seen = &domain.known.sites[*site];
        (if seen.shared { 12.0 } else { 1.0 }) / f64::from(seen.visits.max(1)).powf(0.25)
    };
    let chosen: Vec<_> = sites.sample_weighted(rng, count, weight).into_iter().flatten().collect();
    let delay = |site: &&Site| {
        let visits = domain.known.sites[*site].visits.max(1);
        let visit = match rng.random_range(0..8) {
            0..3 => Some(1),
            3 => Some(visits),
            4 if visits > 1 => None,
            4 | 5 => Some(rng.random_range(1..=visits)),
            _ => Some(log_uniform(1, visits, rng)),
        };
        Delay { site: (*site).clone(), visit, micros: length(domain, rng) }
    };
    chosen.into_iter().map(delay).collect()
}

/// Pauses at many seldom-visited sites at once, each for a like time. That shuffles the threads'
/// critical sections among one another, which finds a bug that needs several orderings together.
fn interleave(sites: &[&Site], domain: &Domain, rng: &mut Rng) -> Vec<Delay> {
    const MOST: usize = 12;
    let longest = length(domain, rng).clamp(1500, 8000);
    let chosen: Vec<_> = sites.sample(rng, MOST).collect();
    let delay = |site: &&Site| {
        let visit = Some(rng.random_range(1..=domain.known.sites[*site].visits.max(1)));
        Delay { site: (*site).clone(), visit, micros: rng.random_range(100..=longest) }
    };
    chosen.into_iter().map(delay).collect()
}

/// A site a little earlier or later in the same code, or else the same one.
fn neighbour(site: &Site, domain: &Domain, rng: &mut Rng) -> Site {
    let is_alike =
        |other: &&Site| other.module == site.module && other.thread == site.thread && *other != site;
    let earlier = domain.known.sites.range(..site).map(|(other, _)| other).rev().filter(is_alike).take(2);
    let later = domain.known.sites.range(site..).map(|(other, _)| other).filter(is_alike).take(3);
    earlier.chain(later).choose(rng).unwrap_or(site).clone()
}

impl Scatter {
    /// Aims at a handful of delays among about `sites` sites.
    fn sample(sites: usize, domain: &Domain, rng: &mut Rng) -> Self {
        let share = (log_uniform(2, 16, rng) << 16) / sites.min(1 << 16) as u32;
        Self {
            seed: rng.random(),
            share: share.min(1 << 15),
            micros: length(domain, rng).max(1500),
            later: rng.random_bool(0.4),
            packages: false,
        }
    }
}
