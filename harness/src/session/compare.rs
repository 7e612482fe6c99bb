//! Runs one subject in several settings, interleaved, and compares each with the first.

use super::subject::{Bench, Setting, Subject};
use super::{Error, Options, describe};
use crate::plan::Rng;
use crate::search::{Halt, Observer};
use crate::stats::{Comparison, Pairs, Stopping, Tally};
use crate::store::summary::{FindingSummary, Rate};
use crate::store::{FORMAT, Knowledge};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::Serialize;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

/// Fewer would decide a stark difference, but say too little of the side that passes.
const LEAST_TRIALS: u64 = 20;
/// A side runs about this long before the next has its turn.
const TURN: Duration = Duration::from_millis(50);

pub struct Terms {
    /// The most trials of a side.
    pub iters: u64,
    pub time: Option<Duration>,
    pub margin: f64,
}

/// What `compare --json` prints.
#[derive(Serialize)]
pub struct Compared {
    pub format: u32,
    pub seed: u64,
    /// Such as "under stress".
    pub manner: &'static str,
    pub margin: f64,
    pub seconds: f64,
    pub interrupted: bool,
    pub sides: Vec<Side>,
}

#[derive(Serialize)]
pub struct Side {
    pub name: String,
    #[serde(flatten)]
    pub rate: Rate,
    /// Against the first side, which has none.
    pub verdict: Option<Comparison>,
    /// The most frequent first.
    pub findings: Vec<FindingSummary>,
    pub notes: Vec<String>,
}

struct Runner<'a> {
    name: &'a str,
    bench: Bench<'a>,
    tally: Tally,
    /// Whether each trial of the present round failed.
    round: Vec<bool>,
    pairs: Pairs,
    verdict: Comparison,
}

/// After an interruption it gives what is known so far.
pub fn compare(
    subject: &Subject,
    settings: &[(String, Setting)],
    terms: &Terms,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Compared, Error> {
    let mut runners = Vec::new();
    for ((name, setting), seed) in settings.iter().zip(0..) {
        observer.phase(&format!("preparing {name}"));
        let options = Options { seed: crate::control::mix(options.seed ^ seed << 48), ..options.clone() };
        let bench = subject.bench(setting, &options, observer).map_err(|error| error.within(name))?;
        let (tally, round, pairs, verdict) = Default::default();
        runners.push(Runner { name, bench, tally, round, pairs, verdict });
    }
    // One side's lucky survey must not pass for a difference.
    let shared = runners.iter().fold(Knowledge::default(), |all, one| all.join(&one.bench.knowledge));
    runners.iter_mut().for_each(|runner| runner.bench.knowledge = shared.clone());

    observer.phase("comparing");
    let began = Instant::now();
    let interrupted =
        super::was_interrupted(rounds(&mut runners, terms, &mut Rng::seed_from_u64(options.seed)))?;
    let side = |(at, runner): (usize, Runner)| {
        let mut gauge = runner.bench.gauge;
        gauge.findings.sort_by_key(|finding| std::cmp::Reverse(finding.count));
        Side {
            name: runner.name.into(),
            rate: Rate::new(runner.tally, Stopping::Adaptive),
            verdict: (at > 0).then_some(runner.verdict),
            findings: gauge
                .findings
                .iter()
                .map(|finding| describe::finding(finding, &gauge.lab.target))
                .collect(),
            notes: gauge.lab.notes,
        }
    };
    Ok(Compared {
        format: FORMAT,
        seed: options.seed,
        manner: subject.manner(options),
        margin: terms.margin,
        seconds: began.elapsed().as_secs_f64(),
        interrupted,
        sides: runners.into_iter().enumerate().map(side).collect(),
    })
}

fn rounds(runners: &mut [Runner], terms: &Terms, rng: &mut Rng) -> Result<(), Error> {
    let (began, error) = (Instant::now(), Pairs::ERROR / (runners.len() - 1) as f64);
    loop {
        let done = runners[0].tally.trials;
        let is_open = |at: &usize| done < LEAST_TRIALS || runners[*at].verdict == Comparison::Undecided;
        let rivals: Vec<_> = (1..runners.len()).filter(is_open).collect();
        if rivals.is_empty() || done >= terms.iters || terms.time.is_some_and(|time| began.elapsed() >= time)
        {
            return Ok(());
        }
        let labs = || runners.iter().map(|runner| &runner.bench.gauge.lab);
        let turn = labs().map(|lab| lab.affordable(lab.now() + TURN).max(lab.jobs() as f64) as u64).min();
        let trials = turn.unwrap_or(1).min(terms.iters - done);
        // Copies that collide on one side would on the others, and company changes a race's rate.
        let serial = labs().any(|lab| lab.serial);
        let mut order = [&[0], &rivals[..]].concat();
        order.shuffle(rng);
        for at in order {
            let runner = &mut runners[at];
            runner.bench.gauge.lab.serial = serial;
            runner.take_turn(trials).map_err(|halt| Error::from(halt).within(runner.name))?;
        }
        let baseline = runners[0].round.clone();
        for at in rivals {
            let Runner { round, pairs, verdict, .. } = &mut runners[at];
            baseline.iter().zip(round).for_each(|(baseline, rival)| pairs.add(*baseline, *rival));
            if matches!(verdict, Comparison::Undecided) {
                *verdict = pairs.compare(terms.margin, error);
            }
        }
    }
}

impl Runner<'_> {
    fn take_turn(&mut self, trials: u64) -> Result<(), Halt> {
        self.round.clear();
        self.bench.run(trials, Duration::MAX, |trial| {
            self.round.push(trial.failure().is_some());
            self.tally.add(trial.failure().is_some());
            ControlFlow::Continue(())
        })
    }
}
