//! Runs a treatment beside its sham.
//!
//! Almost any change can hide a memory bug. So both arms run the same plans, which differ from pair
//! to pair in allocator settings and layout, and one failure of any kind refutes a cure.

use super::{Cause, Inquiry};
use crate::exec::{ExecError, Pool, Request, Swap};
use crate::plan::alloc::{Alloc, PythonMalloc};
use crate::plan::{Factor, Family, Plan};
use crate::search::{Batch, Halt, Lab, Purpose, Trial};
use crate::stats::Tally;
use crate::target::Target;
use std::ops::ControlFlow;
use std::time::Duration;

/// Fisher's test must reach the first, and stops early at the second.
const SIGNIFICANT: f64 = 1e-3;
const BEYOND_DOUBT: f64 = 1e-7;
/// After this long, a slow target's experiment stops as soon as it is significant.
const PATIENCE: Duration = Duration::from_secs(5);
/// Enough for every one of the allocator settings.
const LEAST_PAIRS: u64 = 8;
const MOST_PAIRS: u64 = 400;

type Change<'c> = Box<dyn Fn(&mut Request) + 'c>;

/// One side of an experiment. The default changes nothing.
#[derive(Default)]
pub struct Arm<'c> {
    pub target: Option<Target>,
    pub swaps: Vec<Swap>,
    pub change: Option<Change<'c>>,
}

impl<'c> Arm<'c> {
    pub fn swapping(swaps: Vec<Swap>) -> Self {
        Self { swaps, ..Self::default() }
    }

    pub fn changing(change: impl Fn(&mut Request) + 'c) -> Self {
        Self { change: Some(Box::new(change)), ..Self::default() }
    }

    pub fn request(&self, plan: &Plan) -> Request {
        let mut request = Request::start(plan.clone());
        self.change.iter().for_each(|change| change(&mut request));
        request
    }
}

/// What the treatment is claimed to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// Nothing fails with it, under any allocator setting or layout.
    Cures,
    /// The subject's own plan fails less often with it.
    Lowers,
    /// The subject's own plan fails every time without it, and not every time with it.
    Decides,
    /// The same, under any allocator setting or layout.
    DecidesAlone,
}

impl Claim {
    fn varies_plans(self) -> bool {
        matches!(self, Self::Cures | Self::DecidesAlone)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    Upheld,
    Refuted,
    /// With the reason.
    Open(String),
}

pub struct Results {
    pub ruling: Ruling,
    pub sham: Tally,
    pub treated: Tally,
    claim: Claim,
}

impl Results {
    pub fn open(reason: impl ToString) -> Self {
        let (sham, treated) = Default::default();
        Self { ruling: Ruling::Open(reason.to_string()), sham, treated, claim: Claim::Cures }
    }

    pub fn out_of_time() -> Self {
        Self::open(NO_TIME)
    }

    pub fn is_upheld(&self) -> bool {
        self.ruling == Ruling::Upheld
    }

    /// Each of `treated` and `sham` completes "3/4 runs failed …".
    pub fn describe(&self, treated: &str, sham: &str) -> String {
        let across = if self.claim.varies_plans() { ", across allocator settings and layouts" } else { "" };
        let counts = format!("{} runs failed {treated}, and {} {sham}{across}", self.treated, self.sham);
        match &self.ruling {
            Ruling::Open(reason) if self.treated.trials == 0 => format!("not tested: {reason}"),
            Ruling::Open(reason) => format!("{counts}; {reason}"),
            _ => counts,
        }
    }

    /// The cause as this experiment leaves it. Nothing if it was refuted.
    pub fn judge(&self, cause: Cause, treated: &str, sham: &str) -> Option<Cause> {
        let judged = cause.confirmed_if(self.is_upheld()).with([self.describe(treated, sham)]);
        (self.ruling != Ruling::Refuted).then_some(judged)
    }
}

const NO_TIME: &str = "there was no time for an experiment; `stressrun explain` takes more";

impl<'a> Inquiry<'_, 'a> {
    /// The error says why this machine cannot run the arm.
    pub(super) fn lab_for(&mut self, arm: &Arm) -> Result<Lab<'a>, ExecError> {
        let target = arm.target.clone().unwrap_or_else(|| self.lab.target.clone());
        let pool =
            Pool::new(&crate::exec::Variant::with_swaps(target.clone(), arm.swaps.clone()), self.lab.jobs())?;
        Ok(self.lab.for_saved(target, Box::new(pool)))
    }

    /// A quick look at whether the subject's own plan passes in an arm, which proves nothing. The
    /// error is the reason why it could not be tried.
    pub(super) fn passes(&mut self, arm: &Arm) -> Result<Result<bool, String>, Halt> {
        const MISS: f64 = 0.02;
        if !self.has_time() {
            return Ok(Err(NO_TIME.into()));
        }
        let mut lab = match self.lab_for(arm) {
            Ok(lab) => lab,
            Err(error) => return Ok(Err(error.to_string())),
        };
        let runs = (MISS.ln() / (1.0 - self.subject.rate.clamp(0.01, 0.9)).ln()).ceil() as u64;
        let batch = Batch {
            purpose: Purpose::Explain,
            jobs: lab.jobs(),
            least: 2,
            most: runs,
            deadline: self.deadline,
        };
        let (request, mut tally) = (arm.request(&self.subject.plan), Tally::default());
        lab.series(
            batch,
            |_, _, _| request.clone(),
            |_, trial| {
                tally.add(trial.failure().is_some());
                if tally.failures > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        Ok(if tally.failures == 0 && tally.trials < runs {
            Err(NO_TIME.into())
        } else {
            Ok(tally.failures == 0)
        })
    }

    pub(super) fn experiment(&mut self, claim: Claim, treated: &Arm, sham: &Arm) -> Result<Results, Halt> {
        if !self.has_time() || self.lab.affordable(self.deadline + self.grace) < 2.0 * LEAST_PAIRS as f64 {
            return Ok(Results::out_of_time());
        }
        let (mut treated_lab, mut sham_lab) = match (self.lab_for(treated), self.lab_for(sham)) {
            (Ok(treated), Ok(sham)) => (treated, sham),
            (Err(error), _) | (_, Err(error)) => return Ok(Results::open(error)),
        };
        let mut results = Results { claim, ..Results::open("that is too few to tell") };
        let (began, signature, mut sham_shows_it) = (self.lab.now(), &self.subject.failure.signature, false);
        // One bug can have several faces, and other allocator settings bring out others.
        let counts =
            |trial: &Trial| trial.shows(signature) || claim == Claim::Cures && trial.failure().is_some();
        let round = self.lab.jobs().max(2);
        for first in (0..MOST_PAIRS).step_by(round) {
            let plan = |number| match claim.varies_plans() {
                true => varied(&self.subject.plan, number, self.lab),
                false => self.subject.plan.clone(),
            };
            let plans: Vec<_> = (first as usize..).take(round).map(plan).collect();
            run_each(&mut treated_lab, treated, &plans, |trial| results.treated.add(counts(trial)))?;
            if claim == Claim::Cures && results.treated.failures > 0 {
                return Ok(Results { ruling: Ruling::Refuted, ..results });
            }
            run_each(&mut sham_lab, sham, &plans, |trial| {
                sham_shows_it |= trial.shows(signature);
                results.sham.add(counts(trial));
            })?;
            if matches!(claim, Claim::Decides | Claim::DecidesAlone) && results.sham.passes() > 0 {
                return Ok(Results { ruling: Ruling::Refuted, ..results });
            }
            let is_slow = self.lab.now() - began > PATIENCE;
            if results.reaches(if is_slow { SIGNIFICANT } else { BEYOND_DOUBT }) && sham_shows_it
                || is_slow && claim == Claim::Lowers && first >= 4 * LEAST_PAIRS
                || is_slow && claim != Claim::Cures && first >= 12 * LEAST_PAIRS
                || results.treated.trials >= 4 * LEAST_PAIRS && results.treated.passes() == 0
                || self.lab.now()
                    >= self.deadline
                        + if results.treated.trials < 2 * LEAST_PAIRS { self.grace } else { Duration::ZERO }
            {
                break;
            }
        }
        if !sham_shows_it {
            results.ruling = Ruling::Open("the sham did not fail in the same way".into());
        } else if results.reaches(SIGNIFICANT) {
            results.ruling = Ruling::Upheld;
        } else if results.treated.trials >= LEAST_PAIRS && results.treated.rate() >= results.sham.rate() {
            results.ruling = Ruling::Refuted;
        }
        Ok(results)
    }
}

impl Results {
    fn reaches(&self, level: f64) -> bool {
        self.treated.trials >= LEAST_PAIRS && self.sham.chance_of_lead_over(self.treated) < level
    }
}

fn run_each(lab: &mut Lab, arm: &Arm, plans: &[Plan], mut take: impl FnMut(&Trial)) -> Result<(), Halt> {
    let runs = plans.len() as u64;
    lab.series(
        Batch {
            purpose: Purpose::Explain,
            jobs: lab.jobs(),
            least: runs,
            most: runs,
            deadline: Duration::MAX,
        },
        |number, _, _| arm.request(&plans[number as usize % plans.len()]),
        |_, trial| {
            take(&trial);
            ControlFlow::Continue(())
        },
    )
}

/// Every other plan keeps its own allocator settings, and every third its own layout, so that a sham
/// that needs them still fails often.
fn varied(plan: &Plan, number: usize, lab: &mut Lab) -> Plan {
    let tunables = |pairs: &[(&str, u32)]| pairs.iter().map(|&(name, value)| (name.into(), value)).collect();
    let python = |mode| (lab.space.family != Family::Libraries).then_some(mode);
    let (malloc, plain) = (python(PythonMalloc::Malloc), Alloc::default);
    let uncached = [("perturb", 90), ("tcache_count", 0), ("mxfast", 0)];
    let settings = [
        Alloc { python: malloc, tunables: tunables(&[("perturb", 165)]), ..plain() },
        Alloc { python: malloc, tunables: tunables(&uncached), ..plain() },
        Alloc { python: python(PythonMalloc::Debug), jitter: Some(number as u32), ..plain() },
        Alloc { python: malloc, tunables: tunables(&[("tcache_count", 1000)]), ..plain() },
    ];
    plan.changed(|plan| {
        if number % 2 == 1 {
            plan.alloc = settings[number / 2 % settings.len()].clone();
        }
        if !number.is_multiple_of(3) && lab.space.can_fix_layout {
            Factor::Layout.knob().sample(plan, &lab.space, &mut lab.rng);
        }
    })
}
