//! Finds the pauses between lines under which a Python race can be recorded in the user's own text.

use super::{PATIENCE, record};
use crate::diagnose::race::Race;
use crate::diagnose::subject::Subject;
use crate::engine::{Batch, Engine, Halt, Purpose};
use crate::minimize::{Candidate, one_pause};
use crate::plan::Facility;
use crate::plan::site::Point;
use crate::plan::timing::{MAX_MICROS, Timing};
use crate::triage::{Kind, Signature};
use std::time::Duration;

/// The pauses are drawn at random, so another search may find one that tells more. None begins after this time.
const ATTEMPTS: usize = 4;
const RETRY_TIME: Duration = Duration::from_secs(4);

pub fn story(engine: &mut Engine, subject: &Subject) -> Result<Option<Race>, Halt> {
    let domain = engine.domain();
    if !domain.has_agent() || !domain.can.pause_lines || subject.failure.kind() == Kind::Hang {
        return Ok(None);
    }
    let has_tasks = domain.uses(Facility::Tasks);
    let (own, signature) = in_own_text(engine, subject);
    let timing = &own.plan.timing;
    if (timing.delays_at(Point::Line).next().is_some() || has_tasks)
        && let Some(race) = record_under(engine, &own, signature, timing)?
    {
        return Ok(Some(race));
    }
    // A crash in native code mostly has no window between lines.
    if subject.failure.kind() == Kind::Crash || 4 * engine.pace() > PATIENCE {
        return Ok(None);
    }
    let calm = own.changed(|plan| plan.timing = Timing::calm()).request();
    let batch = Batch::new(Purpose::Setup, "see whether it passes with no switch").at_most(1);
    if engine
        .find(batch, |_, _| calm.clone(), |trial| (trial.failed() == Some(false)).then_some(()))?
        .is_none()
    {
        return Ok(None);
    }
    let until = engine.now() + RETRY_TIME;
    for _ in 0..ATTEMPTS {
        if let Some(timing) = one_pause(engine, Purpose::Setup, &own, |it| it.signature.matches(signature))?
            && let Some(race) = record_under(engine, &own, signature, &timing)?
        {
            // The subject fails without this pause, so its interpreter does switch somewhere.
            return Ok(Some(Race { latent: false, ..race }));
        } else if engine.now() > until {
            break;
        }
    }
    Ok(None)
}

/// A repro has lost the names and lines that the story should give.
fn in_own_text<'s>(engine: &Engine, subject: &'s Subject) -> (Candidate, &'s Signature) {
    if subject.candidate.origins.is_empty() {
        return (subject.candidate.clone(), &subject.signature);
    }
    let plan = subject.plan().changed(|plan| {
        subject.candidate.origins.move_sites_back(plan);
        (plan.order, plan.cut) = Default::default();
        let steps = plan.sequence(engine.target().steps.len());
        plan.onset = steps.get(engine.domain().after_imports(&steps)).copied();
    });
    (Candidate::new(engine.original(), plan), &subject.failure.signature)
}

fn record_under(
    engine: &mut Engine,
    own: &Candidate,
    signature: &Signature,
    timing: &Timing,
) -> Result<Option<Race>, Halt> {
    // Recording makes Python many times slower. So that switches still come where the plan puts them, the pauses
    // and the switch interval are made as long as they may be.
    let mut slowed = Timing { switch_micros: timing.switch_micros.or(Some(MAX_MICROS)), ..timing.clone() };
    let longest = slowed.delays.iter().map(|delay| delay.micros).fold(1, u32::max);
    slowed.delays.iter_mut().for_each(|delay| delay.micros *= (MAX_MICROS / longest).max(1));
    let under = |timing: &Timing| own.changed(|plan| plan.timing = timing.clone()).request();
    let failing = |number| under(if number == 2 { timing } else { &slowed });
    record(engine, signature, failing, |_, _| under(&Timing::calm()))
}
