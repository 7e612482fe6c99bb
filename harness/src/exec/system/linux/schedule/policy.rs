//! Chooses the next thread, and logs each choice that departs from the usual one.
//!
//! Usually a thread runs until it waits, and then the oldest thread goes on. One that was preempted comes
//! after the others, so a single switch holds it back for as long as anything else can run.
//!
//! Short sleeps are ordered on a virtual clock, which stands still while any thread is on time. Their order
//! then depends on the schedule, and not on how busy the machine is.

use super::calls::YIELD;
use super::pairings::{Object, Pairings};
use super::strategy::{self, Choice, Strategy};
use crate::plan::Rng;
use crate::plan::site::Site;
use crate::plan::timing::{Course, Moment, Schedule, Switch};
use rand::{RngExt, SeedableRng};
use std::collections::HashMap;
use std::time::Duration;

/// In all, a trial's sleeps may end this much ahead of threads that could have run meanwhile. It is less
/// than the longest pause, which a correct program must not mistake for a timeout.
const MAX_LEAD: Duration = Duration::from_millis(40);
/// A thread that passes this many points in one turn may be spinning, so a search lets the others run.
const MAX_STREAK: u32 = 150;
/// A longer list could not be shrunk in good time. The seed of its search replays it as well.
const MAX_SWITCHES: usize = 400;

#[derive(Default)]
struct Thread {
    visits: HashMap<(Site, bool), u32>,
    waits: u32,
    /// When its sleep ends, on the virtual clock.
    due: Duration,
    /// The number of the choice that preempted it, or zero.
    preempted: u32,
    /// Whether a search has let it wake before it is due.
    is_early: bool,
    /// Whether a search passes it over while any other can run.
    is_spinning: bool,
    /// What it uses when it goes on, and where.
    next: Option<(Site, Object)>,
}

struct Search {
    strategy: Box<dyn Strategy>,
    rng: Rng,
    /// At each choice, the chance that a sleeping thread wakes early.
    haste: f64,
}

pub struct Policy {
    listed: HashMap<(u32, Moment), u32>,
    search: Option<Search>,
    threads: Vec<Thread>,
    clock: Duration,
    lead_left: Duration,
    streak: u32,
    choices: u32,
    /// Each with the number of choices before it.
    made: Vec<(u32, Switch)>,
    /// Nothing unless the search is guided.
    pairings: Option<Pairings>,
}

impl Policy {
    pub fn new(schedule: &Schedule) -> Self {
        let search = schedule.search.as_ref().map(|search| {
            let mut rng = Rng::seed_from_u64(search.seed.into());
            Search {
                strategy: strategy::new(&search.strategy, &mut rng),
                // With few points there are few choices, and each has to count for more.
                haste: 0.5_f64.powi(rng.random_range(if schedule.accesses.is_some() { 1..8 } else { 0..3 })),
                rng,
            }
        });
        Self {
            listed: schedule.switches.iter().map(|it| ((it.thread, it.at.clone()), it.to)).collect(),
            search,
            threads: Vec::new(),
            clock: Duration::ZERO,
            lead_left: MAX_LEAD,
            streak: 0,
            choices: 0,
            made: Vec::new(),
            pairings: schedule.is_guided().then(Pairings::default),
        }
    }

    pub fn add_thread(&mut self) {
        self.threads.push(Thread::default());
    }

    /// Counts a thread's arrival at a site.
    pub fn reach(&mut self, thread: u32, site: Site, is_access: bool, object: Option<Object>) -> Moment {
        let thread = &mut self.threads[thread as usize];
        let visits = thread.visits.entry((site.clone(), is_access)).or_default();
        *visits += 1;
        thread.next = object.map(|object| (site.clone(), object));
        if is_access {
            Moment::Access { site, visit: *visits }
        } else {
            Moment::Site { site, visit: *visits }
        }
    }

    /// Counts a wait. One that ends by itself after `time` leaves the thread ready, but late.
    pub fn wait(&mut self, thread: u32, time: Duration) -> Moment {
        let thread = &mut self.threads[thread as usize];
        (thread.due, thread.waits, thread.next) = (self.clock + time, thread.waits + 1, None);
        Moment::Wait(thread.waits)
    }

    /// Whether the thread was passed over when it could have gone on.
    pub fn is_preempted(&self, thread: u32) -> bool {
        self.threads[thread as usize].preempted > 0
    }

    /// The thread that goes on once `last` has got to `at`. Nothing if none is ready.
    pub fn choose(&mut self, last: u32, at: &Moment, ready: &[u32]) -> Option<u32> {
        let goes_on = at.site().is_some();
        let rank = |&number: &u32| (self.start_of(number), self.threads[number as usize].preempted);
        let usual = if goes_on { last } else { ready.iter().copied().min_by_key(rank)? };
        // If the thread that a switch names cannot run, the next in line does. So a schedule still means
        // something once other switches have been cut from it, or the program has been changed.
        let listed = self.listed.get(&(last, at.clone())).and_then(|to| {
            let others = ready
                .iter()
                .filter(|&&it| (it != last || it == *to) && self.lead(it, usual) <= self.lead_left);
            others.min_by_key(|it| (*it != to, rank(it))).copied()
        });
        let chosen = listed.or_else(|| self.draw(last, at, ready, usual)).unwrap_or(usual);
        if chosen != usual && self.made.len() <= MAX_SWITCHES {
            self.made.push((self.choices, Switch { thread: last, to: chosen, at: at.clone() }));
        }
        self.lead_left -= self.lead(chosen, usual);
        (self.clock, self.choices) = (self.start_of(chosen), self.choices + 1);
        self.streak = if goes_on && chosen == last { self.streak + 1 } else { 0 };
        self.threads[last as usize].preempted = if goes_on { self.choices } else { 0 };
        let thread = &mut self.threads[chosen as usize];
        (thread.preempted, thread.is_early, thread.is_spinning) = (0, false, false);
        if let Some((pairings, (site, object))) = self.pairings.as_mut().zip(thread.next.take()) {
            pairings.add(self.choices, chosen, site, object);
        }
        Some(chosen)
    }

    fn start_of(&self, thread: u32) -> Duration {
        self.threads[thread as usize].due.max(self.clock)
    }

    fn lead(&self, thread: u32, usual: u32) -> Duration {
        self.start_of(thread).saturating_sub(self.start_of(usual))
    }

    fn draw(&mut self, last: u32, at: &Moment, ready: &[u32], usual: u32) -> Option<u32> {
        self.search.as_ref()?;
        if self.streak >= MAX_STREAK && at.site().is_some() {
            (self.threads[last as usize].is_spinning, self.streak) = (true, 0);
        }
        let leads: Vec<_> = ready.iter().map(|&thread| self.lead(thread, usual)).collect();
        let Search { strategy, rng, haste } = self.search.as_mut()?;
        let eligible = std::iter::zip(ready, leads).filter_map(|(&number, lead)| {
            let thread = &mut self.threads[number as usize];
            // To go straight on after a yield would change nothing.
            thread.is_early |=
                lead > if number == last { YIELD } else { Duration::ZERO } && rng.random_bool(*haste);
            let address = thread.next.as_ref().map(|(_, object)| object.address);
            (lead.is_zero() || thread.is_early && lead <= self.lead_left).then_some((number, address))
        });
        let mut ready: Vec<_> = eligible.collect();
        let is_spinning = |thread: u32| self.threads[thread as usize].is_spinning;
        if ready.iter().any(|&(thread, _)| !is_spinning(thread)) {
            ready.retain(|&(thread, _)| !is_spinning(thread));
        } else if ready.len() > 1 {
            ready.retain(|&(thread, _)| thread != last);
        }
        let usual = if ready.iter().any(|&(thread, _)| thread == usual) { usual } else { ready.first()?.0 };
        Some(strategy.choose(&Choice { number: self.choices, last, at, ready: &ready, usual }, rng))
    }

    /// The switches that were made, unless they were too many to list.
    pub fn switches(&self) -> Option<Vec<Switch>> {
        (self.made.len() <= MAX_SWITCHES)
            .then(|| self.made.iter().map(|(_, switch)| switch.clone()).collect())
    }

    /// Nothing unless the search is guided.
    pub fn course(&self) -> Option<Course> {
        let pairings = self.pairings.as_ref().filter(|_| self.made.len() <= MAX_SWITCHES)?;
        Some(Course { switches: self.made.clone(), pairings: pairings.list() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::site::{Point, Role};
    use crate::plan::timing::{self, Strategy::*};
    use proptest::prelude::*;
    use proptest::strategy::Strategy as _;
    use proptest::test_runner::RngSeed;

    fn site(offset: u64) -> Site {
        Site { module: "a".into(), offset, point: Point::Instruction, thread: Role::Main }
    }

    /// Runs threads whose steps are accesses, or sleeps of so many milliseconds. Returns who ran in each turn.
    fn run(programs: &[Vec<Result<u64, u64>>], schedule: &Schedule) -> (Vec<u32>, Policy) {
        let (mut policy, mut turns) = (Policy::new(schedule), vec![0]);
        programs.iter().for_each(|_| policy.add_thread());
        let mut steps: Vec<_> = programs.iter().map(|steps| steps.iter()).collect();
        let mut ready: Vec<_> = (0..programs.len() as u32).collect();
        loop {
            let last = turns[turns.len() - 1];
            let at = match steps[last as usize].next() {
                Some(&Ok(offset)) => {
                    let object = Object { address: offset / 4, is_written: offset % 4 == 0 };
                    policy.reach(last, site(offset), offset % 2 == 0, Some(object))
                }
                Some(&Err(millis)) => policy.wait(last, Duration::from_millis(millis)),
                None => {
                    ready.retain(|&thread| thread != last);
                    Moment::End
                }
            };
            match policy.choose(last, &at, &ready) {
                Some(next) => turns.push(next),
                None => return (turns, policy),
            }
        }
    }

    fn programs() -> impl proptest::strategy::Strategy<Value = Vec<Vec<Result<u64, u64>>>> {
        let step = prop_oneof![4 => (0..6_u64).prop_map(Ok), 1 => (0..10_u64).prop_map(Err)];
        prop::collection::vec(prop::collection::vec(step, 0..20), 1..5)
    }

    #[test]
    fn left_alone_it_never_preempts_and_wakes_sleepers_in_their_order() {
        let programs = [vec![Ok(0), Err(5), Ok(0)], vec![Err(2), Ok(0), Ok(1)]];
        assert_eq!(run(&programs, &Schedule::default()).0, [0, 0, 1, 1, 1, 1, 0, 0]);
    }

    #[test]
    fn a_search_lets_the_others_run_beside_a_thread_that_spins() {
        let search = Some(timing::Search { seed: 1, strategy: Gates(Vec::new()) });
        let (turns, _) = run(&[vec![Ok(0); 1000], vec![Ok(0)]], &Schedule { search, ..Schedule::default() });
        assert_eq!(turns.iter().position(|&thread| thread == 1), Some(MAX_STREAK as usize + 1));
    }

    #[test]
    fn a_lone_thread_at_one_gate_is_not_outweighed_by_a_crowd_at_another() {
        let mut programs = vec![vec![Ok(1), Ok(4)]; 50];
        programs.push(vec![Ok(3), Ok(4)]);
        let gates = [1, 3].map(|offset| Moment::Site { visit: 0, site: site(offset) });
        let goes_first = |&seed: &u32| {
            let search = Some(timing::Search { seed, strategy: Gates(gates.to_vec()) });
            run(&programs, &Schedule { search, ..Schedule::default() }).0[programs.len()] == 50
        };
        assert!((30..70).contains(&(0..100).filter(goes_first).count()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_switches_of_any_search_replay_it(
            programs in programs(),
            seed: u32,
            strategy in prop::sample::select(vec![
                Walk { one_in: 2 }, Pct { changes: 2, points: 30 }, Pos, Guided { after: 5 },
                Gates(vec![Moment::Site { visit: 0, site: site(1) }]),
            ]),
        ) {
            let search = Schedule { search: Some(timing::Search { seed, strategy }), ..Schedule::default() };
            let (turns, policy) = run(&programs, &search);
            prop_assert_eq!(turns.len(), programs.iter().map(|steps| steps.len() + 1).sum::<usize>());
            prop_assert_eq!(run(&programs, &search.listing(policy.switches().unwrap())).0, turns);
        }

        #[test]
        fn a_guided_search_gets_back_to_each_pairing(programs in programs(), seeds: [u32; 2]) {
            let guided = |seed, after, switches| Schedule {
                search: Some(timing::Search { seed, strategy: Guided { after } }),
                ..Schedule::default().listing(switches)
            };
            let course = run(&programs, &guided(seeds[0], 0, Vec::new())).1.course().unwrap();
            for &(pairing, after) in &course.pairings {
                let earlier = course.switches.iter().filter(|it| it.0 < after).map(|it| it.1.clone()).collect();
                let again = run(&programs, &guided(seeds[1], after, earlier)).1.course().unwrap();
                prop_assert!(again.pairings.contains(&(pairing, after)));
            }
        }
    }
}
