//! Takes findings through shrinking to saved cases, and measures those.

use super::Error;
use crate::exec::{Pool, Probe, Request};
use crate::explain::fingerprint::Fingerprint;
use crate::plan::{Factor, Plan};
use crate::search::faces::Profile;
use crate::search::shrink::{Avoidance, Need, Shrinker};
use crate::search::{Batch, Finding, Lab, Purpose, Status, Witness, settle};
use crate::stats::{Stopping, Tally};
use crate::store::RunFolder;
use crate::store::case::{Case, CaseFile, Home, Measured, Replacement, Repro};
use crate::store::summary::{Condition, Minimal, Rate};
use crate::target::Program;
use crate::triage::{Failure, Signature};
use std::path::Path;
use std::time::Duration;

pub struct Reduced {
    /// Its place among the findings.
    pub finding: usize,
    /// For the original target.
    pub plan: Plan,
    pub example: Failure,
    pub evidence: Option<Failure>,
    pub avoids: Vec<Avoidance>,
    pub minimal: Minimal,
    beside: Vec<Signature>,
    /// The findings that are the same bug, each with its own case if it was shrunk.
    pub faces: Vec<(usize, Option<Minimal>)>,
}

impl Reduced {
    /// The face whose case needs less, and fails as often, speaks for both.
    fn absorb(&mut self, mut other: Self) {
        let rate = |one: &Self| one.minimal.rate.tally().rate();
        if other.minimal.needs.len() < self.minimal.needs.len() && rate(&other) >= 0.95 * rate(self) {
            std::mem::swap(self, &mut other);
        }
        self.evidence = self.evidence.take().or(other.evidence);
        self.faces.append(&mut other.faces);
        self.faces.push((other.finding, Some(other.minimal)));
    }

    fn profile(&self) -> Profile<'_> {
        let (needs, evidence) = (self.minimal.needs.clone(), self.evidence.as_ref());
        Profile { example: &self.example, plan: &self.plan, needs, evidence, beside: &self.beside }
    }
}

/// Adds to `reduced` as it goes, so that an interruption loses only the finding at hand.
pub fn all(
    lab: &mut Lab,
    findings: &mut [Finding],
    deadline: Duration,
    folder: &RunFolder,
    reduced: &mut Vec<Reduced>,
) -> Result<(), Error> {
    let mut order: Vec<_> = (0..findings.len()).collect();
    // The first of a bug's faces speaks for it, so those that need least and say most go first.
    order.sort_by_key(|&at| {
        let Finding { example, status, count, as_written, .. } = &findings[at];
        let is_exact = example.heap.as_ref().is_some_and(|heap| heap.exact);
        std::cmp::Reverse((*status == Status::Confirmed, *as_written > 0, is_exact, *count))
    });
    for (done, &at) in order.iter().enumerate() {
        let finding = &mut findings[at];
        if let Some(same) =
            reduced.iter_mut().find(|one| one.profile().explains(finding.signature(), finding.as_written > 0))
        {
            same.faces.push((at, None));
            continue;
        } else if lab.now() >= deadline && done > 0 {
            continue;
        }
        let share = if done + 1 == order.len() { 1.0 } else { 0.6 };
        let until = lab.now() + deadline.saturating_sub(lab.now()).mul_f64(share);
        let Some(new) = one(lab, at, finding, until, &folder.case(&finding.id()))? else { continue };
        match reduced.iter_mut().find(|one| one.profile().is_same_bug(&new.profile())) {
            Some(same) => same.absorb(new),
            None => reduced.push(new),
        }
    }
    Ok(())
}

/// Saves one finding as a case. If it cannot be brought back, its plan is saved as it was.
pub fn keep(lab: &mut Lab, mut finding: Finding, deadline: Duration, folder: &Path) -> Result<(), Error> {
    if one(lab, 0, &mut finding, deadline, folder)?.is_none() {
        let plan = finding.witnesses.first().map(|witness| witness.plan.clone()).unwrap_or_default();
        let _replacement = Replacement::begin(folder)?;
        save(lab, &plan, &finding.example, Tally::default(), folder, lab.now())?.0.save()?;
    }
    Ok(())
}

/// Nothing if the failure could not be brought back.
fn one(
    lab: &mut Lab,
    at: usize,
    finding: &mut Finding,
    deadline: Duration,
    folder: &Path,
) -> Result<Option<Reduced>, Error> {
    lab.observer.phase(&format!("shrinking {}", finding.id()));
    let began = lab.now();
    let by = |share: f64| began + deadline.saturating_sub(began).mul_f64(share);
    let mut shrinker = Shrinker::new(lab, &finding.example, Plan::default(), by(0.55));
    if !shrinker.shrink(finding)? {
        return Ok(None);
    }
    let order_need = shrinker.until(by(0.6)).need(Factor::Order)?;
    let evidence = shrinker.until(by(0.66)).heap_evidence()?;
    let avoids = shrinker.until(by(0.75)).avoidances()?;
    let (rate, Shrinker { plan, example, beside, path, .. }) = (shrinker.tally(), shrinker);
    if finding.status == Status::Unconfirmed {
        let context = settle::Context { company: &[], has_passed: true, time: settle::FIRST_LOOK };
        let witnesses = vec![Witness { plan: plan.clone(), fired: Vec::new(), depth: None }];
        let mut sharper = Finding { witnesses, ..finding.clone() };
        settle::settle(lab, &mut sharper, &context)?;
        finding.status = sharper.status;
        if !finding.is_live() {
            return Ok(None);
        }
    }
    let order = condition(Factor::Order, &plan, lab, order_need);
    let repro = match &lab.target.program {
        Program::Command { .. } => None,
        _ => Some(Repro::new(&lab.target, &plan).text()),
    };
    let _replacement = Replacement::begin(folder)?;
    let (mut case, measured, mut conditions) = save(lab, &plan, &example, rate, folder, deadline)?;
    conditions.splice(0..0, order);
    let needs: Vec<_> = conditions.iter().filter_map(|condition| Some(condition.evidence?.factor)).collect();
    case.file.measured = Some(Measured {
        trials: measured.trials,
        failures: measured.failures,
        needs: needs.clone(),
        conditions: conditions.iter().flat_map(|condition| condition.phrases.clone()).collect(),
    });
    case.save()?;
    let path = super::describe::path(&path, &lab.target);
    let minimal = Minimal {
        case: folder.into(),
        needs,
        rate: Rate::new(measured, Stopping::Fixed),
        repro,
        conditions,
        path,
    };
    Ok(Some(Reduced { finding: at, plan, example, evidence, avoids, minimal, beside, faces: Vec::new() }))
}

fn condition(factor: Factor, plan: &Plan, lab: &Lab, evidence: Option<Need>) -> Option<Condition> {
    plan.has(factor).then(|| Condition {
        factor,
        phrases: factor.knob().describe(plan, &lab.space),
        evidence,
    })
}

/// Writes the case, and goes on with the saved files: moving a script changes its heap and more.
fn save(
    lab: &mut Lab,
    plan: &Plan,
    example: &Failure,
    rate: Tally,
    folder: &Path,
    deadline: Duration,
) -> Result<(Case, Tally, Vec<Condition>), Error> {
    let is_script = lab.target.as_script().is_some();
    let mut opened = Vec::new();
    if is_script && lab.space.can_trace {
        opened = lab
            .run_on(0, Purpose::Errand, Request { probe: Probe::Files, ..Request::start(plan.clone()) })?
            .outcome
            .files;
    }
    let file = CaseFile {
        title: super::describe::headline(example),
        timeout: lab
            .timeouts
            .fixed
            .or(lab.timeouts.limit().filter(|_| example.is_timeout()))
            .map(|limit| (limit.as_secs_f64() * 1e3).ceil() / 1e3),
        serial: lab.serial,
        vary: Some(lab.space.vary.clone()).filter(|vary| *vary != Factor::ALL),
        failure: Some(example.signature.clone()),
        plan: plan.clone(),
        ..CaseFile::default()
    };
    let mut home = Home::Case;
    loop {
        let mut case = Case::create(folder, &lab.target, file.clone(), &opened, home)?;
        let mut saved = lab.for_saved(
            case.target.clone(),
            Box::new(Pool::new(&crate::exec::Variant::new(case.target.clone()), lab.jobs())?),
        );
        let now = saved.now();
        let by = |share: f64| now + deadline.saturating_sub(now).mul_f64(share);
        let mut shrinker = Shrinker::new(&mut saved, example, case.file.plan.clone(), by(0.5));
        if is_script {
            let may_move = home == Home::Case;
            if !shrinker.carry_over(rate, may_move)? && may_move {
                home = Home::Original;
                continue;
            }
        } else {
            shrinker.assume(rate);
        }
        let varied: Vec<_> =
            shrinker.plan.factors().into_iter().filter(|&factor| factor != Factor::Order).collect();
        let needs = varied
            .iter()
            .map(|&factor| shrinker.until(by(0.7)).need(factor))
            .collect::<Result<Vec<_>, _>>()?;
        let rate = shrinker.tally().rate();
        case.file.plan = shrinker.plan;
        let conditions = varied
            .iter()
            .zip(needs)
            .filter_map(|(&factor, need)| condition(factor, &case.file.plan, &saved, need))
            .collect();
        let measured = measure(&mut saved, &case.file.plan, &example.signature, rate, deadline)?;
        // An emulated run does not show what it loads.
        let loaded = if saved.libraries.is_empty() { &lab.libraries } else { &saved.libraries };
        case.fingerprint = Some(Fingerprint::of(&case.target, loaded));
        return Ok((case, measured, conditions));
    }
}

/// A number of new starts that is fixed beforehand, so that the interval is exact.
fn measure(
    lab: &mut Lab,
    plan: &Plan,
    signature: &Signature,
    expected: f64,
    deadline: Duration,
) -> Result<Tally, Error> {
    let quick = lab.affordable(lab.now() + Duration::from_secs(1)).min(100.0);
    let runs = (30.0 / expected.max(0.003)).max(quick).min(lab.affordable(deadline)).max(6.0) as u64;
    let batch = Batch { purpose: Purpose::Measure, jobs: lab.jobs(), least: runs, most: runs, deadline };
    Ok(lab.sample(batch, &Request::start(plan.clone()), signature, |_| false)?.tally)
}
