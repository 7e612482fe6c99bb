//! Shares the hunt's time among fresh starts and forks, and chooses each trial's plan.
//!
//! A fork is quick but redraws nothing that came before it, so time is shared, not trial counts.

use super::Limits;
use super::shares::Shares;
use crate::engine::{Engine, Halt, Purpose, Trial, scout};
use crate::exec::{Mode, Request, Void};
use crate::findings::{Finding, Status};
use crate::plan::site::Role;
use crate::plan::{Domain, Factor, Family, Plan, Rng, SLOW_START};
use crate::target::StepKind;
use crate::triage::Verdict;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use std::time::Duration;

/// At least this many trials are fresh starts, half of them as written.
const LEAST_STARTS: u64 = 100;
/// A fork is charged at least this. Where starts are as quick, they are worth more.
const LEAST_CHARGE: Duration = Duration::from_millis(5);
/// A snapshot serves until its forks have taken this many times what it took to make. The first ones are
/// replaced soonest, since a failure may need what a fork inherits.
const PAYBACKS: [u32; 3] = [8, 16, 32];
/// A start of an interpreter that imports nothing takes about this long.
const SLOW: Duration = Duration::from_millis(30);
/// The share of varied starts that stay near the plan of a failure that has yet to be confirmed.
const NEARBY: f64 = 0.2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    /// Forks from after the last import. Its number is its slot.
    Deep,
    /// Forks from any point.
    Anywhere,
    Fresh,
}

struct Parent {
    plan: Plan,
    depth: usize,
    /// The time left for its forks.
    credit: Duration,
}

pub struct Lanes {
    rng: Rng,
    least_starts: u64,
    cold: bool,
    ends_when_quiet: bool,
    prefers_as_written: bool,
    /// It will end soon after its last new signature, and has met one.
    is_ending: bool,
    spent: [Duration; 3],
    /// What each job's trial was charged at its launch, since its true time comes later.
    advances: Vec<(Lane, Duration)>,
    last_cost: [Duration; 3],
    parents: Vec<[Option<Parent>; 2]>,
    /// For each slot.
    parents_made: [usize; 2],
    /// Forks begin before this many steps are done.
    depth_limit: usize,
    starts: u64,
    as_written: u64,
    /// The time of forks without shutdown, and with it.
    fork_time: [Duration; 2],
    shares: Shares,
    /// For each slot.
    forks_are_concurrent: [bool; 2],
    has_deep_fork: bool,
    scouted: bool,
    cpus_tried: usize,
    surveys: u32,
    survey_time: Duration,
}

impl Lanes {
    pub fn new(engine: &mut Engine, limits: Limits) -> Self {
        Self {
            rng: engine.new_rng(),
            least_starts: limits.iters.map_or(LEAST_STARTS, |iters| iters.min(LEAST_STARTS)),
            cold: limits.cold,
            ends_when_quiet: limits.until_quiet,
            prefers_as_written: false,
            is_ending: false,
            spent: Default::default(),
            advances: vec![(Lane::Fresh, Duration::ZERO); engine.jobs()],
            last_cost: [LEAST_CHARGE; 3],
            parents: (0..engine.jobs()).map(|_| [None, None]).collect(),
            parents_made: [0; 2],
            depth_limit: usize::MAX,
            starts: 0,
            as_written: 0,
            fork_time: Default::default(),
            shares: Shares::default(),
            forks_are_concurrent: [false; 2],
            has_deep_fork: false,
            scouted: false,
            cpus_tried: 0,
            surveys: 0,
            survey_time: Duration::ZERO,
        }
    }

    /// Whether the next fresh starts are to be as written, so that the rate has something to rest on.
    pub fn prefer_as_written(&mut self, prefers: bool) {
        self.prefers_as_written = prefers;
    }

    /// `room` is how many more trials the hunt may launch.
    pub fn choose(
        &mut self,
        job: usize,
        engine: &Engine,
        findings: &[Finding],
        room: u64,
    ) -> (Purpose, Request) {
        self.is_ending =
            self.ends_when_quiet && findings.iter().any(|it| it.status == Status::Confirmed && !it.is_broken);
        let lane = self.lane_behind(engine, room);
        let choice = match lane {
            Lane::Fresh => self.fresh(&engine.domain(), findings, room),
            _ => self.forking(job, lane, &engine.domain()),
        };
        let advance = if choice.0 == Purpose::Fork {
            self.last_cost[lane as usize]
        } else {
            engine.domain().known.typical
        };
        self.spent[lane as usize] += advance;
        self.advances[job] = (lane, advance);
        choice
    }

    fn starts_owed(&self) -> u64 {
        let varied = self.starts - self.as_written;
        self.least_starts.div_ceil(2).saturating_sub(self.as_written)
            + (self.least_starts / 2).saturating_sub(varied)
    }

    pub fn may_fork(&self, engine: &Engine) -> bool {
        let domain = engine.domain();
        domain.can_fork()
            && !domain.choices.vary.is_empty()
            && !self.cold
            && !engine.is_serial()
            && self.depth_limit > 0
    }

    fn lane_behind(&self, engine: &Engine, room: u64) -> Lane {
        let domain = engine.domain();
        // The first starts say what the target is like, and whether it runs at all.
        let is_known = self.scouted && engine.timeouts().slowest.is_some();
        if !self.may_fork(engine) || !is_known || room <= self.starts_owed() || self.prefers_as_written {
            return Lane::Fresh;
        }
        // These shares of the time were tuned on a script with heavy imports. While starts are owed they get
        // more, and since they run every step, the forks that begin early can do with less.
        // A hunt that is only waiting for its last few starts gains nothing from a full share of forks.
        let (fresh, anywhere) = match self.starts_owed() {
            _ if self.is_ending => (0.75, 0.0),
            0 => (0.36, 0.07),
            _ => (0.55, 0.025),
        };
        let anywhere = if domain.family == Family::Script { anywhere } else { 0.0 };
        let shares = [(Lane::Fresh, fresh), (Lane::Deep, 1.0 - fresh - anywhere), (Lane::Anywhere, anywhere)];
        let load = |&(lane, share): &(Lane, f64)| {
            (self.spent[lane as usize] + domain.known.typical / 2).as_secs_f64() / share
        };
        shares.iter().min_by(|a, b| load(a).total_cmp(&load(b))).map_or(Lane::Fresh, |&(lane, _)| lane)
    }

    fn fresh(&mut self, domain: &Domain, findings: &[Finding], room: u64) -> (Purpose, Request) {
        let starts_owed = self.starts_owed();
        let rng = &mut self.rng;
        let is_varied = domain.factors().next().is_some();
        let total: Duration = self.spent.iter().sum();
        // A survey begins where the deep forks do.
        // In a slow script that is worth waiting for, since its threads are often only those of an import.
        let awaits_fork = domain.has_agent() && domain.known.typical > SLOW_START && self.starts < 8;
        let has_late_threads =
            self.forks_are_concurrent[Lane::Deep as usize] || !self.has_deep_fork && !awaits_fork;
        // Once there is an answer, a survey of a slow program would be most of the time that is left.
        let is_dear = domain.known.typical > SLOW && self.is_ending;
        let unsurveyed = domain.known.tests.next_to_survey();
        if is_varied
            && !is_dear
            && !self.prefers_as_written
            && has_late_threads
            && scout::is_worth_a_survey(domain)
            // Surveys are dear, so they come after 2, 8, 32 … starts, and take an eighth of the time at most.
            // A suite has many tests to survey, and gives them a third until each has had its turn.
            && self.starts >= if domain.suite.is_some() { 8 * u64::from(self.surveys) + 2 } else { 2 << (2 * self.surveys).min(40) }
            && (self.surveys < 2 || self.survey_time * if unsurveyed.is_some() { 3 } else { 8 } <= total)
        {
            // Each role leads once from the start. Later surveys begin anywhere.
            let latest = if self.surveys < 2 { 0 } else { domain.known.typical.as_micros() as u32 / 2 };
            let is_spawned = self.surveys.is_multiple_of(2) || unsurveyed.is_some();
            let lead = if is_spawned { Role::Spawned } else { Role::Main };
            self.surveys += 1;
            // The first tests of a suite would use up a survey's steps.
            let test = unsurveyed.or_else(|| domain.known.tests.draw_concurrent(rng));
            let base =
                Request::start(test.map(|test| Plan::default().for_test_alone(test)).unwrap_or_default());
            let request = scout::survey(
                &base,
                domain,
                lead,
                if test.is_some() { 0 } else { rng.random_range(0..=latest) },
            );
            return (Purpose::Setup, request);
        }
        // Varied starts are the likelier to find the bug, so those as written are paid off last.
        let is_varied_owed = self.starts - self.as_written < self.least_starts / 2;
        let as_written = match starts_owed {
            _ if self.prefers_as_written => true,
            0 => self.as_written * 4 <= self.starts + self.least_starts,
            _ => !is_varied_owed || self.as_written * 4 <= self.starts,
        };
        self.starts += 1;
        if !is_varied || as_written {
            self.as_written += 1;
            return (Purpose::AsWritten, Request::default());
        }
        // However short the hunt, it tries each model that it was given.
        if let Some(model) = domain.choices.cpus.get(self.cpus_tried).filter(|_| domain.varies(Factor::Cpu)) {
            self.cpus_tried += 1;
            return (Purpose::Nearby, Request::start(Plan { cpu: Some(model.clone()), ..Plan::default() }));
        }
        // Most flaky suites fail in another order alone, and nothing needs to be known of one to try that.
        let is_first =
            domain.suite.is_some() && domain.factors().any(|it| it == Factor::Order) && self.starts == 2;
        if is_first {
            let mut plan = Plan::default();
            Factor::Order.definition().sample(&mut plan, domain, rng);
            return (Purpose::Nearby, Request::start(plan));
        }
        // A short hunt has no trial to spare.
        if !std::mem::replace(&mut self.scouted, true) && room > 20 {
            return (Purpose::Scout, scout::sites(&Request::default()));
        }
        // Each finding gets the same share, however frequent it is.
        let finding = findings
            .iter()
            .filter(|finding| finding.status == Status::Unconfirmed)
            .choose(rng)
            .filter(|_| rng.random_bool(NEARBY));
        let near = finding.and_then(|finding| finding.witnesses.choose(rng)?.plans().into_iter().choose(rng));
        // Two trials with the same random bytes would make the same "unique" names, and could collide on them.
        match near
            .map(|plan| plan.nudged(domain, rng).without(Factor::Random))
            .filter(|plan| domain.allows(plan))
        {
            Some(plan) => (Purpose::Nearby, Request::start(plan)),
            None => (Purpose::Random, Request::start(Plan::sample(domain, rng))),
        }
    }

    fn forking(&mut self, job: usize, lane: Lane, domain: &Domain) -> (Purpose, Request) {
        let slot = lane as usize;
        let is_usable = |parent: &&Parent| parent.depth < self.depth_limit && domain.allows(&parent.plan);
        let Some(parent) = self.parents[job][slot].as_ref().filter(is_usable) else {
            let (plan, depth) = self.new_parent(lane, domain);
            return (
                Purpose::Parent,
                Request { mode: Mode::Snapshot { slot, depth }, ..Request::start(plan) },
            );
        };
        // Threads that only imports start, such as a BLAS pool, are gone in a fork.
        let in_fork = Domain { concurrent: self.forks_are_concurrent[slot], ..*domain };
        let factors = in_fork.factors().filter(|&factor| self.shares.allows(factor, &in_fork));
        let plan = parent.plan.sample_fork(factors, parent.depth, &in_fork, &mut self.rng);
        let shutdown = domain.family != Family::Script
            || parent.depth == domain.steps.len()
            // The last fork cleans up what its parent made.
            || parent.credit.is_zero()
            // Shutting down is slow, so it gets a seventh of the forks' time, and less while starts are owed.
            || self.fork_time[1] * if self.starts_owed() > 0 { 18 } else { 6 } < self.fork_time[0];
        (
            Purpose::Fork,
            Request { mode: Mode::Fork { slot, depth: parent.depth, shutdown }, ..Request::start(plan) },
        )
    }

    fn new_parent(&mut self, lane: Lane, domain: &Domain) -> (Plan, usize) {
        let rng = &mut self.rng;
        let mut plan = Plan::sample_parent(domain, rng);
        if domain.family != Family::Script {
            return (plan, 0);
        }
        let len = domain.steps.len();
        if lane == Lane::Anywhere {
            return (plan, rng.random_range(0..=len.min(self.depth_limit - 1)));
        }
        // An import at the very end would leave nothing quick to fork.
        let ends_in_import = |plan: &Plan| {
            plan.sequence(len).last().is_some_and(|&step| domain.steps[step].kind == StepKind::Import)
        };
        for _ in 0..4 {
            if ends_in_import(&plan) {
                plan = Plan::sample_parent(domain, rng);
            }
        }
        let depth = domain.after_imports(&plan.sequence(len));
        (plan, depth.min(self.depth_limit - 1))
    }

    pub fn on_end(&mut self, trial: &Trial) {
        let (job, elapsed) = (trial.job, trial.outcome.elapsed);
        let (lane, advance) = self.advances[job];
        let cost = if trial.purpose == Purpose::Fork { elapsed.max(LEAST_CHARGE) } else { elapsed };
        self.spent[lane as usize] = self.spent[lane as usize] - advance + cost;
        match trial.request.mode {
            Mode::Snapshot { slot, depth } => {
                let round = self.parents_made[slot] / self.parents.len();
                self.parents_made[slot] += 1;
                // In a quick target, variety is worth more than the time.
                let payback = PAYBACKS[if elapsed > SLOW_START { round.min(PAYBACKS.len() - 1) } else { 0 }];
                let credit = (elapsed * payback).max(LEAST_CHARGE * 4);
                let is_ready = matches!(trial.verdict, Verdict::Paused);
                self.parents[job][slot] =
                    is_ready.then(|| Parent { plan: trial.request.plan.clone(), depth, credit });
                if matches!(trial.verdict, Verdict::Void(Void::Unforkable)) {
                    self.forbid(depth);
                }
            }
            Mode::Fork { slot, shutdown, .. } => {
                self.last_cost[lane as usize] = cost;
                self.fork_time[usize::from(shutdown)] += elapsed;
                // The time of a fork that begins early, or that shuts a script down, says little of its factors.
                if lane == Lane::Deep && !shutdown {
                    self.shares.charge(&trial.request.plan, cost);
                }
                self.forks_are_concurrent[slot] |= trial.outcome.concurrent;
                self.has_deep_fork |= lane == Lane::Deep && trial.failed() == Some(false);
                let parent = &mut self.parents[job][slot];
                parent.take_if(|parent| parent.credit.is_zero() || trial.failed().is_none());
                parent.iter_mut().for_each(|parent| parent.credit = parent.credit.saturating_sub(cost));
            }
            _ if trial.purpose == Purpose::Setup => self.survey_time += elapsed,
            _ => {
                self.starts -= u64::from(trial.failed().is_none());
                self.as_written -= u64::from(trial.failed().is_none() && trial.purpose == Purpose::AsWritten);
            }
        }
    }

    /// Counts a trial that these lanes did not choose: one from before the run was resumed, or another stage's.
    pub fn count_elsewhere(&mut self, trial: &Trial) {
        self.starts += u64::from(trial.request.mode == Mode::Start);
        self.as_written += u64::from(trial.purpose == Purpose::AsWritten);
    }

    /// No fork begins at this depth or beyond it.
    pub fn forbid(&mut self, depth: usize) {
        self.depth_limit = self.depth_limit.min(depth);
    }

    pub fn drop_parent(&mut self, fork: &Trial) {
        if let Mode::Fork { slot, .. } = fork.request.mode {
            self.parents[fork.job][slot] = None;
        }
    }

    pub fn restart_as_written(&mut self) {
        self.starts -= std::mem::take(&mut self.as_written);
    }

    /// Ends the snapshots, and returns the requests that would make them again.
    pub fn retire(&mut self, engine: &mut Engine) -> Result<Vec<Request>, Halt> {
        engine.retire()?;
        let slots = self.parents.iter_mut().flat_map(|slots| slots.iter_mut().enumerate());
        let remake = |(slot, parent): (usize, &mut Option<Parent>)| {
            let Parent { plan, depth, .. } = parent.take()?;
            Some(Request { mode: Mode::Snapshot { slot, depth }, ..Request::start(plan) })
        };
        Ok(slots.filter_map(remake).collect())
    }
}
