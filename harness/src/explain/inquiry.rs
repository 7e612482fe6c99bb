//! One failure under investigation: what is known of it, and the means to learn more.

use super::linking::Links;
use super::owner::Owners;
use super::{Cause, causes};
use crate::exec::Request;
use crate::plan::{Factor, Plan};
use crate::search::shrink::Shrinker;
use crate::search::{Batch, Halt, Lab, Purpose};
use crate::stats::Tally;
use crate::triage::Failure;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

/// A failure, and the plan that shows it in the lab's target.
pub struct Subject {
    pub failure: Failure,
    pub plan: Plan,
    /// How often the plan shows it.
    pub rate: f64,
    /// The same bug with the heap watched, where shrinking has found the block.
    pub heap: Option<Failure>,
}

pub struct Inquiry<'l, 'a> {
    pub(super) lab: &'l mut Lab<'a>,
    pub(super) subject: &'l Subject,
    /// Other interpreters to try.
    pub(super) pythons: &'l [PathBuf],
    /// No experiment begins after it.
    pub(super) deadline: Duration,
    /// One that has begun may go on for this long, so that its runs are not wasted.
    pub(super) grace: Duration,
    pub(super) owners: Rc<Owners>,
    links: Option<Rc<Links>>,
    /// Nothing until it has been looked for.
    heap: Option<Option<Failure>>,
    found: Vec<Cause>,
}

impl<'l, 'a> Inquiry<'l, 'a> {
    /// With no time, it gives what can be observed directly.
    pub fn new(lab: &'l mut Lab<'a>, subject: &'l Subject, pythons: &'l [PathBuf], time: Duration) -> Self {
        let deadline = lab.now().saturating_add(time);
        Self {
            lab,
            subject,
            pythons,
            deadline,
            grace: time,
            owners: Rc::default(),
            links: None,
            heap: subject.heap.clone().map(Some),
            found: Vec::new(),
        }
    }

    /// Leaves in `causes` what is known, the confirmed ones first, even when it is cut short.
    pub fn explain(mut self, causes: &mut Vec<Cause>) -> Result<(), Halt> {
        let mut result = Ok(());
        for detector in causes::ALL {
            if result.is_err() {
                self.deadline = Duration::ZERO;
            }
            if detector.is_always_asked || !self.is_settled() && result.is_ok() {
                match (detector.explain)(&mut self) {
                    Ok(found) => self.found.extend(found),
                    Err(halt) => result = Err(halt),
                }
            }
        }
        if self.is_settled() {
            self.found.retain(|cause| cause.confirmed);
        }
        self.found.sort_by_key(|cause| !cause.confirmed);
        *causes = self.found;
        result
    }

    /// What could go wrong in a run of the lab's target that did not fail, the likeliest first.
    pub fn hazards(lab: &mut Lab, plan: &Plan) -> Result<Vec<Cause>, Halt> {
        let (links, _) = Links::record(lab, Request::start(plan.clone()))?;
        if links.modules.is_empty() {
            lab.note("glibc's loader gave no account of the run, so no hazard can be found".into());
        }
        let scene = causes::Scene { links: &links, owners: &Owners::default(), target: &lab.target };
        Ok(causes::HAZARDS.iter().flat_map(|list| list(&scene)).collect())
    }

    /// What the loader did in one run of the plan.
    pub(super) fn links(&mut self) -> Result<Rc<Links>, Halt> {
        if self.links.is_none() {
            const QUICK: Duration = Duration::from_secs(3);
            let is_affordable =
                self.has_time() || self.lab.pace < QUICK && !self.subject.failure.is_timeout();
            let request = Request::start(self.subject.plan.clone());
            let links = if is_affordable { Links::record(self.lab, request)?.0 } else { Links::default() };
            self.links = Some(links.into());
        }
        Ok(self.links.clone().unwrap_or_default())
    }

    /// The same bug with the heap watched, if that names a block. It is not looked for once a deeper
    /// cause is known.
    pub(super) fn heap(&mut self) -> Result<Option<Failure>, Halt> {
        const LONGEST: Duration = Duration::from_secs(60);
        if self.heap.is_none() && self.has_time() && !self.is_settled() {
            let (Subject { failure, plan, rate, .. }, now) = (self.subject, self.lab.now());
            let until = now + self.deadline.saturating_sub(now).mul_f64(0.7).min(LONGEST);
            let mut shrinker = Shrinker::new(self.lab, failure, plan.clone(), until);
            shrinker.assume(Tally { trials: 100, failures: (rate * 100.0).ceil() as u64 });
            self.heap = Some(shrinker.heap_evidence()?);
        }
        Ok(self.heap.clone().flatten())
    }

    /// The subject's plan, with a setting of `factor` under which it has failed. Where the plan leaves
    /// the factor to chance and fails by chance, one is looked for. Nothing once any cause is confirmed.
    pub(super) fn failing_with(&mut self, factor: Factor) -> Result<Option<Plan>, Halt> {
        let Subject { failure, plan, rate, .. } = self.subject;
        if self.found.iter().any(|cause| cause.confirmed) {
            return Ok(None);
        } else if plan.has(factor) {
            return Ok(Some(plan.clone()));
        } else if !(0.02..1.0).contains(rate) || factor.knob().weight(&self.lab.space) == 0.0 {
            return Ok(None);
        }
        let (jobs, most) = (self.lab.jobs(), (8.0 / rate) as u64);
        self.lab.find(
            Batch { purpose: Purpose::Explain, jobs, least: 0, most, deadline: self.deadline },
            |_, space, rng| Request::start(plan.changed(|plan| factor.knob().sample(plan, space, rng))),
            |trial| trial.shows(&failure.signature).then_some(trial.request.plan),
        )
    }

    fn is_settled(&self) -> bool {
        self.found.iter().any(|cause| cause.confirmed && causes::is_root(cause.kind))
    }

    pub(super) fn has_time(&self) -> bool {
        self.lab.now() < self.deadline
    }
}
