//! The strategies by which a search chooses the next thread.

use crate::plan::Rng;
use crate::plan::timing::{self, Moment};
use itertools::Itertools;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use std::collections::HashMap;

/// One choice that the scheduler has to make.
pub struct Choice<'a> {
    /// How many have been made before it.
    pub number: u32,
    /// The thread that has been running, and where it has got to.
    pub last: u32,
    pub at: &'a Moment,
    /// The threads that can run, of which there is at least one. Each has the address of the memory or the
    /// lock that it is about to use, where that is known.
    pub ready: &'a [(u32, Option<u64>)],
    /// What the scheduler would choose if it were left alone.
    pub usual: u32,
}

impl Choice<'_> {
    fn threads(&self) -> impl Iterator<Item = u32> {
        self.ready.iter().map(|&(thread, _)| thread)
    }
}

pub trait Strategy {
    fn choose(&mut self, choice: &Choice, rng: &mut Rng) -> u32;
}

pub fn new(strategy: &timing::Strategy, rng: &mut Rng) -> Box<dyn Strategy> {
    /// Bounds what a plan from a file can ask for.
    const MOST_CHANGES: u32 = 64;
    match *strategy {
        timing::Strategy::Walk { one_in } => OneSided::boxed(Walk { one_in: one_in.max(1) }, rng),
        timing::Strategy::Pct { changes, points } => {
            let changes =
                (0..changes.min(MOST_CHANGES)).map(|_| rng.random_range(0..points.max(1))).collect();
            OneSided::boxed(Pct { changes, points: 0, priorities: Priorities::default() }, rng)
        }
        timing::Strategy::Pos => OneSided::boxed(Pos::default(), rng),
        timing::Strategy::Guided { after } => {
            Box::new(Guided { after, onward: OneSided { strategy: Pos::default(), side: Some(true) } })
        }
        timing::Strategy::Gates(ref gates) => {
            Box::new(Gates { gates: gates.clone(), held: HashMap::new(), shuffles: rng.random() })
        }
    }
}

/// Lets a strategy preempt mostly just before events, or just after them. A window can usually be opened from
/// either side, so using both would only dilute its draws.
struct OneSided<S> {
    strategy: S,
    /// Whether it is the side before. Nothing for both.
    side: Option<bool>,
}

impl<S: Strategy + 'static> OneSided<S> {
    fn boxed(strategy: S, rng: &mut Rng) -> Box<dyn Strategy> {
        Box::new(Self { strategy, side: rng.random_bool(0.8).then(|| rng.random_bool(0.7)) })
    }
}

impl<S: Strategy> Strategy for OneSided<S> {
    fn choose(&mut self, choice: &Choice, rng: &mut Rng) -> u32 {
        let is_other_side = choice.at.site().is_some() && self.side == Some(!choice.at.is_before());
        if is_other_side && choice.usual == choice.last {
            choice.last
        } else {
            self.strategy.choose(choice, rng)
        }
    }
}

struct Walk {
    one_in: u32,
}

impl Strategy for Walk {
    fn choose(&mut self, choice: &Choice, rng: &mut Rng) -> u32 {
        let draws = choice.usual != choice.last || rng.random_ratio(1, self.one_in);
        choice.ready.choose(rng).filter(|_| draws).map_or(choice.usual, |&(thread, _)| thread)
    }
}

/// A thread that has no priority draws a positive one.
#[derive(Default)]
struct Priorities(HashMap<u32, i64>);

impl Priorities {
    fn highest(&mut self, choice: &Choice, rng: &mut Rng) -> u32 {
        let priority = |thread: &u32| *self.0.entry(*thread).or_insert_with(|| rng.random::<u32>().into());
        choice.threads().max_by_key(priority).unwrap_or(choice.usual)
    }
}

struct Pct {
    changes: Vec<u32>,
    points: u32,
    priorities: Priorities,
}

impl Strategy for Pct {
    fn choose(&mut self, choice: &Choice, rng: &mut Rng) -> u32 {
        if let Some(change) = self.changes.iter().position(|&point| point == self.points) {
            self.priorities.0.insert(choice.last, -1 - change as i64);
        }
        self.points += 1;
        self.priorities.highest(choice, rng)
    }
}

#[derive(Default)]
struct Pos(Priorities);

impl Strategy for Pos {
    /// The event that runs, and each that races with it, gets a new priority.
    fn choose(&mut self, choice: &Choice, rng: &mut Rng) -> u32 {
        let chosen = self.0.highest(choice, rng);
        let object = choice.ready.iter().find(|(thread, _)| *thread == chosen).and_then(|it| it.1);
        for &(thread, other) in choice.ready {
            if thread == chosen || other.is_some() && other == object {
                self.0.0.remove(&thread);
            }
        }
        chosen
    }
}

struct Guided {
    after: u32,
    onward: OneSided<Pos>,
}

impl Strategy for Guided {
    fn choose(&mut self, choice: &Choice, rng: &mut Rng) -> u32 {
        if choice.number < self.after { choice.usual } else { self.onward.choose(choice, rng) }
    }
}

/// It lines a hundred threads up at one place as easily as two.
struct Gates {
    gates: Vec<Moment>,
    /// For each thread that is held, the index of its gate.
    held: HashMap<u32, usize>,
    /// Whether a random thread goes on when one waits or ends.
    shuffles: bool,
}

impl Strategy for Gates {
    fn choose(&mut self, choice: &Choice, rng: &mut Rng) -> u32 {
        let gate = self.gates.iter().position(|gate| choice.at.is_at_gate(gate));
        self.held.extend(gate.map(|gate| (choice.last, gate)));
        let is_at_gate = gate.is_some();
        let draws = is_at_gate || self.shuffles && choice.at.site().is_none();
        let others = || choice.threads().filter(|&thread| draws && !(is_at_gate && thread == choice.last));
        let gate_of = |thread: u32| self.held.get(&thread).copied();
        // Threads at one gate are alike, so a crowd at one must not outweigh a lone thread at another.
        let is_any_free = others().any(|thread| gate_of(thread).is_none());
        let opened = if is_any_free { None } else { others().filter_map(gate_of).unique().choose(rng) };
        let chosen = others().filter(|&thread| gate_of(thread) == opened).choose(rng).unwrap_or(choice.usual);
        self.held.remove(&chosen);
        chosen
    }
}
