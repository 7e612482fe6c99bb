//! Tests cuts as forks of a snapshot that has already run the imports which they leave unchanged.
//!
//! A snapshot is trusted only after a fork of the best candidate has shown the bug from it. What forks
//! accept is verified on fresh starts later.

use super::candidate::Candidate;
use crate::engine::Trial;
use crate::exec::{Mode, Request};
use crate::plan::{Factor, Plan, after_imports};
use crate::triage::{Failure, Verdict};
use std::collections::{BTreeMap, HashMap};

/// A snapshot costs about one start. It is made once this many candidates could have used it.
const DEMAND: u32 = 2;

/// All that a fork inherits.
#[derive(Clone, PartialEq)]
struct Prefix {
    sources: Vec<String>,
    settings: Plan,
    modules: Option<BTreeMap<String, String>>,
}

impl Prefix {
    /// Nothing if the candidate cannot begin as a fork after `depth` steps.
    fn of(candidate: &Candidate, depth: usize) -> Option<Self> {
        let (plan, steps, sequence) = (&candidate.plan, &candidate.target().steps, candidate.sequence());
        let begins_late = plan.steps_before_onset(steps.len()).is_some_and(|before| before >= depth);
        (plan.cpu.is_none() && (begins_late || !plan.has_late_part())).then_some(())?;
        let mut settings = plan.without_late_parts().without(Factor::Order);
        (settings.cut.dropped, settings.cut.edits) = Default::default();
        Some(Self {
            sources: sequence.get(..depth)?.iter().map(|&step| plan.source(step, steps)).collect(),
            modules: candidate.target().as_script()?.rewritten.clone(),
            settings,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Starting,
    Paused,
    Checking,
    Trusted,
}

/// How a job is to be used next.
pub enum Route {
    /// This runs the candidate.
    Test(Request),
    /// This prepares a snapshot, and the candidate has to wait.
    Prepare(Request),
}

#[derive(Default)]
pub struct Snapshots {
    held: HashMap<usize, (Prefix, State)>,
    /// The best candidate's prefix, and how many candidates have had the same.
    wanted: Option<(Prefix, u32)>,
    /// Forks have failed to show the bug, so no more are tried.
    is_broken: bool,
}

impl Snapshots {
    /// `example` is how `best` fails.
    pub fn route(&mut self, job: usize, candidate: &Candidate, best: &Candidate, example: &Failure) -> Route {
        let sequence = best.sequence();
        let depth = after_imports(&sequence, &best.target().steps);
        let failing = sequence.iter().position(|&step| Some(step) == example.step);
        let is_useful = !self.is_broken && depth > 0 && failing.is_none_or(|failing| failing >= depth);
        let prefix = Prefix::of(best, depth)
            .filter(|prefix| is_useful && Prefix::of(candidate, depth).as_ref() == Some(prefix));
        let Some(prefix) = prefix else { return Route::Test(candidate.request()) };

        let fork = |of: &Candidate| Request {
            mode: Mode::Fork { slot: 0, depth, shutdown: failing.is_none() },
            ..of.request()
        };
        match self.held.get_mut(&job).filter(|(held, _)| *held == prefix) {
            Some((_, State::Trusted)) => return Route::Test(fork(candidate)),
            Some((_, state @ State::Paused)) => {
                *state = State::Checking;
                return Route::Prepare(fork(best));
            }
            _ => {}
        }
        let demand =
            self.wanted.take().filter(|(wanted, _)| *wanted == prefix).map_or(1, |(_, demand)| demand + 1);
        self.wanted = Some((prefix.clone(), demand));
        if demand <= DEMAND {
            return Route::Test(candidate.request());
        }
        self.held.insert(job, (prefix, State::Starting));
        Route::Prepare(Request {
            mode: Mode::Snapshot { slot: 0, depth },
            ..best.with(best.plan.without_late_parts()).request()
        })
    }

    /// `shows` says whether the trial showed the bug.
    pub fn ended(&mut self, trial: &Trial, shows: bool) {
        let Some((_, state)) = self.held.get_mut(&trial.job).filter(|_| trial.request.mode != Mode::Start)
        else {
            return;
        };
        match (*state, &trial.verdict) {
            (State::Starting, Verdict::Paused) => *state = State::Paused,
            (State::Checking, _) if shows => *state = State::Trusted,
            (State::Trusted, Verdict::Pass | Verdict::Fail(_)) => {}
            (state, verdict) => {
                let was_cancelled = matches!(verdict, Verdict::Void(crate::exec::Void::Cancelled));
                self.is_broken |= state != State::Trusted && !was_cancelled;
                self.held.remove(&trial.job);
            }
        }
    }

    /// To be called when the engine has ended the snapshots.
    pub fn forget(&mut self) {
        self.held.clear();
    }
}
