//! The one experiment: several arms, run in rounds, each round in a random order, until the question
//! is settled. Needs, cures, shams, overlap and `compare` are all contrasts.
//!
//! The arms of a round run next to each other in time, so a load that comes and goes falls on all alike.

use super::ledger::Outcomes;
use super::series::{Batch, Company};
use super::trial::Trial;
use super::{Engine, Halt};
use crate::exec::Request;
use crate::plan::{Domain, Rng};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use std::collections::BTreeMap;
use std::ops::ControlFlow;

type Draw<'d> = Box<dyn Fn(u64, &Domain, &mut Rng) -> Request + 'd>;

/// One side of a contrast.
pub enum Arm<'d> {
    Fixed(Box<Request>),
    /// Gives the request of each round. Every arm gets the same random stream in a round, so arms
    /// that draw in the same way run the same plan.
    Drawn(Draw<'d>),
}

impl<'d> Arm<'d> {
    pub fn fixed(request: Request) -> Self {
        Self::Fixed(request.into())
    }

    pub fn drawn(draw: impl Fn(u64, &Domain, &mut Rng) -> Request + 'd) -> Self {
        Self::Drawn(Box::new(draw))
    }

    fn request(&self, round: u64, seed: u64, domain: &Domain) -> Request {
        match self {
            Self::Fixed(request) => (**request).clone(),
            Self::Drawn(draw) => draw(round, domain, &mut stream(seed, round)),
        }
    }
}

fn stream(seed: u64, round: u64) -> Rng {
    let mut rng = Rng::seed_from_u64(seed);
    rng.set_stream(round);
    rng
}

/// The arms in the order in which a round runs them.
fn order(arms: usize, seed: u64, round: u64) -> Vec<usize> {
    let mut order: Vec<_> = (0..arms).collect();
    order.shuffle(&mut stream(!seed, round));
    order
}

impl Engine<'_> {
    /// Hands `take` each round's trials, in the order of `arms`. The batch's bounds count rounds. A
    /// round that lost a trial to a void is left out.
    pub fn rounds(
        &mut self,
        batch: Batch,
        arms: &[Arm],
        mut take: impl FnMut(Vec<Trial>) -> ControlFlow<()>,
    ) -> Result<(), Halt> {
        let (seed, width): (u64, _) = (self.rng.random(), arms.len() as u64);
        let place = |number: u64| {
            (number / width, order(arms.len(), seed, number / width)[(number % width) as usize])
        };
        let (mut present, mut trials) = (0, BTreeMap::new());
        self.series(
            batch.in_rounds_of(width),
            |number, engine| {
                let (round, arm) = place(number);
                arms[arm].request(round, seed, &engine.domain())
            },
            |number, trial| {
                let (round, arm) = place(number);
                if std::mem::replace(&mut present, round) != round {
                    trials.clear();
                }
                trials.insert(arm, trial);
                match trials.len() == arms.len() {
                    true => take(std::mem::take(&mut trials).into_values().collect()),
                    false => ControlFlow::Continue(()),
                }
            },
        )
    }

    /// Each arm's outcomes, once `is_settled` or the batch's rounds are used up. If an earlier contrast
    /// had the same fixed arms, this one goes on from there.
    pub fn contrast(
        &mut self,
        batch: Batch,
        arms: &[Arm],
        is_settled: impl Fn(&[Outcomes]) -> bool,
    ) -> Result<Vec<Outcomes>, Halt> {
        let known = fixed(arms).and_then(|requests| self.ledger.contrast(&requests));
        let is_known = known.as_deref().is_some_and(&is_settled);
        let mut outcomes = known.unwrap_or_else(|| vec![Outcomes::default(); arms.len()]);
        if !is_known {
            self.contrast_anew(batch, arms, &mut outcomes, is_settled)?;
        }
        Ok(outcomes)
    }

    /// Adds new rounds to `outcomes`, where they stay even if the deadline passes.
    pub fn contrast_anew(
        &mut self,
        batch: Batch,
        arms: &[Arm],
        outcomes: &mut [Outcomes],
        is_settled: impl Fn(&[Outcomes]) -> bool,
    ) -> Result<(), Halt> {
        self.rounds(batch, arms, |trials| {
            outcomes.iter_mut().zip(&trials).for_each(|(outcomes, trial)| outcomes.add(trial));
            if is_settled(outcomes) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        fixed(arms).inspect(|requests| self.ledger.record_contrast(requests, outcomes));
        Ok(())
    }

    /// A contrast of one arm in several kinds of company. Company cannot change from one trial to the
    /// next, so in each of `rounds` every kind gets a whole batch, which `is_enough` may end early.
    pub fn contrast_company(
        &mut self,
        batch: Batch,
        arm: &Arm,
        companies: &[Company],
        rounds: u64,
        is_enough: impl Fn(&Outcomes) -> bool,
        is_settled: impl Fn(&[Outcomes]) -> bool,
    ) -> Result<Vec<Outcomes>, Halt> {
        let (seed, mut outcomes) = (self.rng.random(), vec![Outcomes::default(); companies.len()]);
        for round in 0..rounds {
            for at in order(companies.len(), seed, round) {
                let (batch, mut turn) = (batch.clone().with(companies[at].clone()), Outcomes::default());
                self.rounds(batch, std::slice::from_ref(arm), |trials| {
                    turn.add(&trials[0]);
                    if is_enough(&turn) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })?;
                outcomes[at].merge(&turn);
            }
            if is_settled(&outcomes) {
                break;
            }
        }
        Ok(outcomes)
    }
}

/// Nothing if any arm is drawn.
fn fixed<'r>(arms: &'r [Arm]) -> Option<Vec<&'r Request>> {
    arms.iter().map(|arm| if let Arm::Fixed(request) = arm { Some(&**request) } else { None }).collect()
}
