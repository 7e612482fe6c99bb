//! Runs many trials for one question, and takes their results in the order of their launch.

use super::{Halt, Lab, Purpose, Trial};
use crate::exec::Request;
use crate::plan::{Rng, Space};
use crate::stats::Tally;
use crate::triage::{Failure, Signature, Verdict};
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

/// The bounds on a series of trials.
#[derive(Clone, Copy)]
pub struct Batch {
    pub purpose: Purpose,
    pub jobs: usize,
    /// This many run even after the deadline.
    pub least: u64,
    pub most: u64,
    pub deadline: Duration,
}

/// What a series of trials showed of one signature.
#[derive(Default)]
pub struct Sample {
    pub tally: Tally,
    /// The most telling of the failures that were counted.
    pub example: Option<Failure>,
    /// One of each other kind of failure.
    pub others: Vec<Failure>,
    pub other_failures: u64,
}

impl Sample {
    pub fn add(&mut self, trial: Trial, signature: &Signature) {
        self.tally.add(trial.shows(signature));
        let Verdict::Fail(failure) = trial.verdict else { return };
        if !failure.signature.matches(signature) {
            self.other_failures += 1;
            if self.others.len() < 16 && self.others.iter().all(|other| other.signature != failure.signature)
            {
                self.others.push(*failure);
            }
        } else if self.example.is_none() || !failure.signature.lacks_stack() {
            self.example = Some(*failure);
        }
    }
}

impl Lab<'_> {
    /// Runs the requests that `make` gives, and hands `take` those that pass or fail, in launch order.
    pub fn series(
        &mut self,
        batch: Batch,
        mut make: impl FnMut(u64, &Space, &mut Rng) -> Request,
        mut take: impl FnMut(u64, Trial) -> ControlFlow<()>,
    ) -> Result<(), Halt> {
        let mut numbers = vec![0; self.jobs()];
        let mut ended = BTreeMap::new();
        let (mut launched, mut taken, mut voids) = (0, 0, 0);
        loop {
            while let Some(job) = self.idle_job().filter(|&job| job < batch.jobs) {
                let counted = launched - voids.min(batch.most);
                if counted >= batch.most || counted >= batch.least && self.now() >= batch.deadline {
                    break;
                }
                let request = make(launched, &self.space, &mut self.rng);
                self.launch(job, batch.purpose, request)?;
                numbers[job] = launched;
                launched += 1;
            }
            let Some(trial) = (taken < launched).then(|| self.next(Duration::MAX)).transpose()?.flatten()
            else {
                break;
            };
            voids += u64::from(trial.failed().is_none());
            ended.insert(numbers[trial.job], trial);
            while let Some(trial) = ended.remove(&taken) {
                taken += 1;
                if trial.failed().is_some() && take(taken - 1, trial).is_break() {
                    return self.abandon();
                }
            }
        }
        self.abandon()
    }

    /// Runs the requests that `make` gives, until `pick` takes something from a trial.
    pub fn find<T>(
        &mut self,
        batch: Batch,
        make: impl FnMut(u64, &Space, &mut Rng) -> Request,
        mut pick: impl FnMut(Trial) -> Option<T>,
    ) -> Result<Option<T>, Halt> {
        let mut found = None;
        self.series(batch, make, |_, trial| {
            found = pick(trial);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }

    /// Repeats one request until `is_enough`.
    pub fn sample(
        &mut self,
        batch: Batch,
        request: &Request,
        signature: &Signature,
        mut is_enough: impl FnMut(Tally) -> bool,
    ) -> Result<Sample, Halt> {
        let mut sample = Sample::default();
        self.series(
            batch,
            |_, _, _| request.clone(),
            |_, trial| {
                sample.add(trial, signature);
                if is_enough(sample.tally) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        Ok(sample)
    }

    /// Runs two requests in pairs, each pair in a random order, until `is_enough`.
    pub fn contrast(
        &mut self,
        batch: Batch,
        requests: [&Request; 2],
        signature: &Signature,
        mut is_enough: impl FnMut([Tally; 2]) -> bool,
    ) -> Result<[Sample; 2], Halt> {
        let seed: u64 = rand::RngExt::random(&mut self.rng);
        let side = |number: u64| ((crate::control::mix(seed ^ (number / 2)) ^ number) & 1) as usize;
        let mut samples = [Sample::default(), Sample::default()];
        self.series(
            batch,
            |number, _, _| requests[side(number)].clone(),
            |number, trial| {
                samples[side(number)].add(trial, signature);
                let is_over = number % 2 == 1 && is_enough([samples[0].tally, samples[1].tally]);
                if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        Ok(samples)
    }
}
