//! The runs that find the places where a target's threads can be paused.
//!
//! A scouting run lists the calls that the shim wraps. A survey then steps through the threads, and
//! finds the instructions at which they meet.

use super::trial::{Purpose, Trial};
use super::{Batch, Engine, Halt};
use crate::exec::{End, Probe, Request, Void};
use crate::plan::site::Role;
use crate::plan::{Domain, Factor, Plan};
use std::ops::ControlFlow;

/// Which of these runs have been made.
#[derive(Default)]
pub(super) struct Scouted {
    has_sites: bool,
    surveys: Vec<Role>,
}

impl Scouted {
    pub fn record(&mut self, trial: &Trial) {
        match trial.request.probe {
            Probe::Sites => self.has_sites |= trial.failed().is_some(),
            Probe::Survey { lead, .. }
                if !self.surveys.contains(&lead) && trial.outcome.end != End::Void(Void::Cancelled) =>
            {
                self.surveys.push(lead)
            }
            _ => {}
        }
    }

    pub fn forget_surveys(&mut self) {
        self.surveys.clear();
    }
}

pub fn sites(base: &Request) -> Request {
    Request { probe: Probe::Sites, ..base.clone() }
}

pub fn is_worth_a_survey(domain: &Domain) -> bool {
    domain.concurrent && domain.can.trace && domain.varies(Factor::Timing)
}

/// It begins after a script's imports, whose own threads would use up its steps.
pub fn survey(base: &Request, domain: &Domain, lead: Role, after_micros: u32) -> Request {
    let steps = base.plan.sequence(domain.steps.len());
    let onset = steps.get(domain.after_imports(&steps)).copied().filter(|_| domain.has_agent());
    let mut plan = Plan { onset, ..base.plan.clone() };
    // A call that is bound lazily begins in the loader, and a survey runs such a call at full speed until it returns.
    plan.env.insert("LD_BIND_NOW".into(), "1".into());
    Request { probe: Probe::Survey { after_micros, lead }, plan, ..base.clone() }
}

impl Engine<'_> {
    /// Learns the pace and the call sites of what `base` runs.
    pub fn scout(&mut self, base: &Request) -> Result<Trial, Halt> {
        tracing::info!("list the target's call sites");
        self.run_on(0, Purpose::Confirm, sites(base))
    }

    /// Surveys what `base` runs, with each role in the lead once.
    pub fn survey(&mut self, base: &Request) -> Result<(), Halt> {
        self.survey_with(base, &[Role::Spawned, Role::Main])
    }

    fn survey_with(&mut self, base: &Request, leads: &[Role]) -> Result<(), Halt> {
        if !is_worth_a_survey(&self.domain_of(self.variant_of(base))) {
            return Ok(());
        }
        self.series(
            Batch::new(Purpose::Setup, "find the instructions at which threads meet")
                .at_most(leads.len() as u64),
            |number, engine| {
                survey(
                    base,
                    &engine.domain_of(engine.variant_of(base)),
                    leads[number as usize % leads.len()],
                    0,
                )
            },
            |_, _| ControlFlow::Continue(()),
        )
    }

    /// Scouts the original, unless that has been done.
    pub fn ensure_scouted(&mut self) -> Result<(), Halt> {
        if self.scouted.has_sites { Ok(()) } else { self.scout(&Request::default()).map(drop) }
    }

    /// Makes the surveys of the original that are still missing.
    pub fn ensure_surveyed(&mut self) -> Result<(), Halt> {
        self.ensure_scouted()?;
        let missing: Vec<_> = [Role::Spawned, Role::Main]
            .into_iter()
            .filter(|lead| !self.scouted.surveys.contains(lead))
            .collect();
        self.survey_with(&Request::default(), &missing)
    }
}
