//! Draws a search among schedules: its strategy, and the points that it chooses at.
//!
//! The weights were tuned on the race specimens and on SCTBench, on two cores.

use super::Delay;
use super::schedule::{self, MAX_ACCESSES, Moment, Schedule, Search, Strategy, Switch};
use crate::control::MAX_TRAPS;
use crate::plan::site::{Call, Point, Role, SeenSite, Site};
use crate::plan::{Domain, Rng, log_uniform, pick};
use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;

/// So many accesses are never thinned out.
const FEW_ACCESSES: u32 = 16;
/// Fewer than this are mostly reference counts.
const FEW_ATOMICS: usize = 6;
const MAX_GATES: usize = 12;
/// Blind searches find most races within so many schedules. By then guided ones have half of their final share.
const BLIND_SCHEDULES: f64 = 400.0;
const MOST_GUIDED: f64 = 0.7;

type Known<'a> = (&'a Site, &'a SeenSite);

impl Schedule {
    /// `tests` are those that the trial runs, if it runs only some of a suite.
    pub fn sample(tests: &[usize], domain: &Domain, rng: &mut Rng) -> Self {
        let known = domain.known;
        let (mut accesses, calls): (Vec<_>, Vec<_>) = known
            .sites
            .iter()
            .filter(|(site, _)| site.point == Point::Instruction || site.point.is_at_thread_call())
            .partition(|(site, _)| site.point == Point::Instruction);
        accesses.retain(|(site, _)| known.tests.may_reach(tests, site));
        // A lock-free algorithm goes wrong between its atomic operations, which are few among its accesses.
        let is_lock_free =
            accesses.iter().filter(|(_, seen)| seen.atomic).count() >= FEW_ATOMICS && rng.random_bool(0.5);
        accesses.retain(|(_, seen)| seen.atomic || !is_lock_free);
        // A race mostly lies in the program's own code, and each access of a library's dilutes the search.
        if accesses.iter().any(|(_, seen)| seen.shared) && rng.random_bool(0.7) {
            accesses.retain(|(_, seen)| seen.shared);
        }
        // Accesses that race with one another mostly lie near one another in the code too.
        let len = match is_lock_free || rng.random() {
            true => MAX_ACCESSES,
            false => log_uniform(FEW_ACCESSES, accesses.len().min(MAX_ACCESSES) as u32, rng) as usize,
        };
        let len = len.min(accesses.len());
        let accesses = &accesses[rng.random_range(0..=accesses.len() - len)..][..len];
        let points = accesses.iter().chain(&calls).copied().collect_vec();
        let visits = points.iter().map(|(_, seen)| seen.visits.min(MAX_TRAPS)).sum::<u32>() + 1;
        // Gates cost no stop at any other point, so they are drawn more often the more points there are.
        let is_dense =
            rng.random_bool(if is_lock_free { 0.9 } else { 0.6 } / (1.0 + f64::from(visits) / 500.0));
        let is_creation = |(site, _): &&Known| site.point == Point::After(Call::ThreadCreate);
        let spawned: u32 = calls.iter().filter(is_creation).map(|(_, seen)| seen.visits).sum();
        // A site's visits are known for all spawned threads together, which may or may not run the same code.
        let alike = if rng.random_bool(0.85 - 1.2 / f64::from(spawned.max(2))) { spawned.max(1) } else { 1 };
        let places = points.iter().map(|&(site, seen)| Place::new(site, seen, alike)).collect_vec();
        let strategy = match rng.random_range(0..6) {
            0..4 if !is_dense => Strategy::Gates(few_gates(&places, rng)),
            _ if !is_dense => Strategy::Gates(rare_gates(&places, rng)),
            0 => Strategy::Walk { one_in: log_uniform(1, 16, rng) },
            1 | 2 => Strategy::Pct {
                changes: pick(&[1, 1, 2, 2, 3, 5], rng),
                points: log_uniform(visits / 4, 2 * visits, rng),
            },
            _ => Strategy::Pos,
        };
        Self {
            search: Some(Search { seed: rng.random(), strategy }),
            accesses: is_dense.then(|| schedule::accesses(accesses.iter().map(|(site, _)| *site))),
            switches: Vec::new(),
        }
    }

    /// A search that follows a lead. These get likelier as a hunt goes on, and until then this mostly returns nothing.
    ///
    /// It stops at every point, and so suits a program that has few. The leads of one test would mean nothing in another.
    pub(super) fn maybe_guided(domain: &Domain, rng: &mut Rng) -> Option<Self> {
        if domain.suite.is_some() || !Self::is_possible(domain) {
            return None;
        }
        let known = domain.known;
        let accesses = known.sites.iter().filter(|(site, _)| site.point == Point::Instruction);
        let visits: u32 = accesses.map(|(_, seen)| seen.visits.min(MAX_TRAPS)).sum();
        let progress = (f64::from(known.schedules.kept) / BLIND_SCHEDULES).powi(2);
        let share = MOST_GUIDED * progress / (1.0 + progress) / (1.0 + (f64::from(visits) / 500.0).powi(2));
        (visits > 0 && rng.random_bool(share * known.schedules.fitness())).then(|| {
            let (after, switches) = known.schedules.leads.draw(rng);
            let search = Some(Search { seed: rng.random(), strategy: Strategy::Guided { after } });
            Self { search, switches, accesses: None }.with_all_points(&[], domain)
        })
    }

    /// A search that needs to know nothing of the target.
    pub fn among_calls(rng: &mut Rng) -> Self {
        let search = Some(Search { seed: rng.random(), strategy: Strategy::Walk { one_in: 2 } });
        Self { search, accesses: Some(Default::default()), switches: Vec::new() }
    }

    /// Holds one thread just before the instruction of `site`, while the others run.
    pub fn holding(site: &Site, thread: u32, visit: u32) -> Self {
        let thread = if site.thread == Role::Main { 0 } else { thread };
        let at = Moment::Access { visit, site: site.clone() };
        Self::default().listing(vec![Switch { thread, to: thread + 1, at }])
    }

    /// The same for any of so many spawned threads and any early visit, or else for all of them.
    pub fn holding_any(site: &Site, spawned: u32, rng: &mut Rng) -> Self {
        /// A window in a loop mostly opens in one of its first rounds.
        const MOST_VISITS: u32 = 64;
        if rng.random_bool(0.8) {
            return Self::holding(site, log_uniform(1, spawned, rng), log_uniform(1, MOST_VISITS, rng));
        }
        let strategy = Strategy::Gates(vec![Moment::Access { visit: 0, site: site.clone() }]);
        Self { search: Some(Search { seed: rng.random(), strategy }), ..Self::default() }
    }

    /// A search that holds threads where one or two of these pauses did. Nothing if none is at a scheduling point.
    pub fn in_place_of(pauses: &[Delay], rng: &mut Rng) -> Option<Self> {
        let is_point = |it: &&Delay| it.site.point == Point::Instruction || it.site.point.is_at_thread_call();
        let pauses = pauses.iter().filter(is_point).collect_vec();
        let count = pick(&[1, 1, 2], rng);
        let chosen = pauses.sample(rng, count).collect_vec();
        // A pause counts the visits of all threads together, and a gate those of each.
        let gate = |pause: &&Delay| {
            let own = rng.random_range(1..=pause.visit.unwrap_or(1).max(1));
            Moment::Site { site: pause.site.clone(), visit: pick(&[0, 1, own], rng) }
        };
        let strategy = Strategy::Gates(chosen.into_iter().map(gate).collect());
        (!pauses.is_empty())
            .then(|| Self { search: Some(Search { seed: rng.random(), strategy }), ..Self::default() })
    }
}

/// Where a gate can be put.
struct Place<'a> {
    site: &'a Site,
    is_shared: bool,
    /// By one thread.
    visits: u32,
}

impl<'a> Place<'a> {
    /// `alike` spawned threads are taken to share the site's visits.
    fn new(site: &'a Site, seen: &SeenSite, alike: u32) -> Self {
        let threads = if site.thread == Role::Spawned { alike } else { 1 };
        Self { site, is_shared: seen.shared, visits: seen.visits.div_ceil(threads).max(1) }
    }

    /// The call that takes a contended lock stands for all the accesses under it.
    fn weight(&self) -> f64 {
        match (self.is_shared, self.site.point) {
            (false, _) => 1.0,
            (true, Point::Instruction) => 4.0,
            (true, _) => 10.0,
        }
    }

    fn gate(&self, visit: u32, rng: &mut Rng) -> Moment {
        match (self.site.clone(), self.site.point == Point::Instruction && rng.random()) {
            (site, true) => Moment::Access { visit, site },
            (site, false) => Moment::Site { visit, site },
        }
    }
}

/// A few of the sites, and above all those at which threads meet.
fn few_gates(places: &[Place], rng: &mut Rng) -> Vec<Moment> {
    let count = pick(&[1, 1, 2, 2, 3], rng);
    let chosen = places.sample_weighted(rng, count, Place::weight).into_iter().flatten().collect_vec();
    let gate = |place: &Place| place.gate(pick(&[0, 0, 1, log_uniform(1, place.visits, rng)], rng), rng);
    chosen.into_iter().map(gate).collect()
}

/// Many of the sites that each thread seldom visits. That shuffles the threads' critical sections among one another,
/// which finds a bug that needs several orderings together.
fn rare_gates(places: &[Place], rng: &mut Rng) -> Vec<Moment> {
    let least = places.iter().filter(|it| it.is_shared).map(|it| it.visits).min().unwrap_or(1);
    let (most, share) = (least.saturating_mul(pick(&[1, 2, 4], rng)), pick(&[0.2, 0.4], rng));
    let rare = places.iter().filter(|it| it.visits <= most && rng.random_bool(share)).collect_vec();
    rare.sample(rng, MAX_GATES).collect_vec().into_iter().map(|place| place.gate(0, rng)).collect()
}
