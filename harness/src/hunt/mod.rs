//! The hunt: thousands of varied trials, in search of failures.
//!
//! It pauses whenever a finding has been confirmed, so that the command can answer that one at once.

mod counts;
mod lanes;
mod quiet;
mod recount;
mod shares;

pub use counts::{Counts, Effect};
pub use recount::Recount;

use crate::confirm::{self, Effort};
use crate::engine::{Engine, Halt, Phase, Purpose, Trial};
use crate::exec::{Mode, Probe, Request};
use crate::findings::{Artefact, Finding, Findings, Status};
use crate::stats::Stopping;
use crate::triage::Failure;
use lanes::Lanes;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Failures that the hunt saw in time are still put to the test for this long after `--time`, or for
/// four starts of a slow target. An untested one would be a false alarm or a lost bug.
const OVERTIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub iters: Option<u64>,
    /// For hunting and confirming together.
    pub time: Option<Duration>,
    pub max_failures: Option<u64>,
    /// Fresh starts only.
    pub cold: bool,
    /// Once something has been found, the hunt also ends soon after its last new signature.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub until_quiet: bool,
}

impl Limits {
    /// With neither a count nor a time, a hunt that finds nothing ends after 1,000 trials or a minute.
    pub fn bounded(self) -> Self {
        if self.iters.is_some() || self.time.is_some() {
            return self;
        }
        let until_quiet = self.max_failures.is_none();
        Self { iters: Some(1000), time: Some(Duration::from_secs(60)), until_quiet, ..self }
    }
}

/// It is whole at every moment, so that it can be reported after Ctrl-C.
pub struct Hunt {
    limits: Limits,
    lanes: Lanes,
    counts: Counts,
    findings: Findings,
    /// In hunting and confirming, up to the present call.
    elapsed: Duration,
    /// The same without confirming, which finds nothing new.
    hunted: Duration,
    /// Where the hunt stood at its last new signature.
    news: quiet::Mark,
    /// Whether outcomes may have swayed the number of trials as written.
    is_adaptive: bool,
    /// Trials that are running, and may count.
    pending: u64,
    is_over: bool,
    /// Whether the engine's deadline ended it, and not its own limits.
    was_cut_short: bool,
    unsaved_recount: Option<Recount>,
}

impl Hunt {
    pub fn new(engine: &mut Engine, limits: Limits) -> Self {
        // Where the user has fixed the number of trials, other stages' must not add to it.
        if limits.until_quiet || limits.iters.is_none() {
            engine.keep_plain_runs();
        }
        Self {
            lanes: Lanes::new(engine, limits),
            counts: Counts::new(engine.target()),
            findings: Findings::default(),
            elapsed: Duration::ZERO,
            hunted: Duration::ZERO,
            news: quiet::Mark::default(),
            is_adaptive: false,
            pending: 0,
            is_over: false,
            was_cut_short: false,
            unsaved_recount: None,
            limits,
        }
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    pub fn findings_mut(&mut self) -> &mut Findings {
        &mut self.findings
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }

    pub fn stopping(&self) -> Stopping {
        let is_fixed = self.limits.iters == Some(self.counts.trials) && !self.is_adaptive;
        if is_fixed { Stopping::Fixed } else { Stopping::Adaptive }
    }

    /// Whether time ran out before some failure could be tested.
    pub fn has_untested(&self) -> bool {
        self.findings.iter().any(|finding| finding.status == Status::Dismissed(Artefact::Untested))
    }

    /// Counts a trial that the hunt did not launch: another stage's, or one from before the run was resumed.
    pub fn adopt(&mut self, trial: &Trial) {
        self.is_adaptive = true;
        self.lanes.count_elsewhere(trial);
        self.counts.add_logged_tests(trial);
        self.count(trial, false);
    }

    /// Makes a finding of a crash that another stage met, unless it is known.
    fn adopt_crash(&mut self, trial: &Trial) {
        let new = trial.failure().filter(|failure| self.findings.place_of(&failure.signature).is_none());
        if let Some((failure, at)) =
            new.and_then(|failure| Some((failure, self.findings.place_for(failure)?)))
        {
            self.findings[at].record(trial, failure);
        }
    }

    /// Notes that an earlier invocation ended after `took`, and that its running trials were lost.
    pub fn cut_off(&mut self, took: Duration) {
        self.counts.as_written.cut_off();
        self.elapsed += took;
    }

    /// Hunts until one more finding is confirmed, or there is a [`Recount`] to save. False once the hunt is
    /// over. No trial or snapshot is alive afterwards.
    pub fn find_next(&mut self, engine: &mut Engine) -> Result<bool, Halt> {
        self.leave_out_broken(engine);
        loop {
            engine.take_plain_runs().iter().for_each(|trial| self.adopt(trial));
            engine.take_stray_crashes().iter().for_each(|trial| self.adopt_crash(trial));
            let due = self.findings.iter().position(|finding| self.is_due(finding));
            match due {
                Some(at) => {
                    let confirm =
                        |hunt: &mut Self, engine: &mut Engine, until| hunt.confirm(engine, at, until);
                    if self.timed(engine, Phase::Confirm, confirm)? {
                        return Ok(true);
                    }
                }
                None if self.is_over => break,
                None => self.timed(engine, Phase::Hunt, Self::explore)?,
            }
        }
        engine.retire()?;
        if self.counts.trials == 0 {
            let advice =
                "allow more with --time or --budget, or say with --timeout when a trial counts as hung";
            return Err(Halt::CannotRun(format!("no trial ended in time; {advice}")));
        }
        // What never showed alone may have been judged before copies were known to collide.
        for finding in
            self.findings.iter_mut().filter(|it| engine.is_serial() && it.status == Status::Unconfirmed)
        {
            finding.status = Status::Dismissed(Artefact::Overlap);
        }
        Ok(false)
    }

    /// Hunts to the end.
    pub fn run(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        while self.find_next(engine)? {}
        Ok(())
    }

    /// During the hunt, a finding is tested each time that its count has tripled. After it, each that is
    /// still open gets one thorough test.
    fn is_due(&self, finding: &Finding) -> bool {
        match finding.status {
            Status::Unconfirmed if self.is_over => finding.confirm_at < u64::MAX,
            Status::Unconfirmed | Status::Dismissed(Artefact::Dependency) => {
                finding.count >= finding.confirm_at
            }
            _ => false,
        }
    }

    /// Runs `work` on the hunt's clock, and tells it when the hunt's time is up.
    fn timed<T>(
        &mut self,
        engine: &mut Engine,
        phase: Phase,
        work: impl FnOnce(&mut Self, &mut Engine, Duration) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let began = engine.now();
        let until =
            self.limits.time.map_or(Duration::MAX, |time| (began + time).saturating_sub(self.elapsed));
        let text = if phase == Phase::Hunt { "hunting" } else { "confirming a failure" };
        let result = engine.in_phase(phase, text, |engine| work(self, engine, until));
        self.elapsed += engine.now() - began;
        result
    }

    /// Runs trials until a finding is due to be tested, or the hunt is over.
    fn explore(&mut self, engine: &mut Engine, until: Duration) -> Result<(), Halt> {
        let (until, mut last) = (until.min(engine.now().saturating_add(engine.time_left())), engine.now());
        let result = engine.within(Duration::MAX, |engine| {
            while !self.is_over && !self.findings.iter().any(|finding| self.is_due(finding)) {
                self.is_over = engine.now() >= until || self.has_enough(engine);
                while let Some(job) = engine.idle_job().filter(|_| !self.is_over && self.room() > 0) {
                    let (purpose, request) = self.lanes.choose(job, engine, &self.findings, self.room());
                    engine.launch(job, purpose, request)?;
                    self.pending += u64::from(purpose.is_hunt());
                }
                let trial = if self.is_over { None } else { next(engine, until)? };
                self.hunted += engine.now() - std::mem::replace(&mut last, engine.now());
                match trial {
                    Some(trial) => self.record(&trial, engine),
                    None => self.is_over = true,
                }
            }
            self.drain(engine, until)
        })?;
        self.is_over |= result.is_none();
        self.was_cut_short = engine.time_left().is_zero() && self.room() > 0;
        Ok(())
    }

    fn room(&self) -> u64 {
        self.limits.iters.map_or(u64::MAX, |iters| iters.saturating_sub(self.counts.trials + self.pending))
    }

    fn confirmed_failures(&self) -> u64 {
        let confirmed = self.findings.iter().filter(|finding| finding.status == Status::Confirmed);
        confirmed.map(|finding| finding.count).sum()
    }

    fn mark(&self) -> quiet::Mark {
        let as_written = self.counts.as_written().trials;
        quiet::Mark { time: self.hunted, varied_starts: self.counts.starts - as_written, as_written }
    }

    fn has_enough(&mut self, engine: &Engine) -> bool {
        let failures = self.confirmed_failures();
        let is_answer = |finding: &Finding| finding.status == Status::Confirmed && !finding.is_broken;
        let verdict = match self.limits.until_quiet && self.findings.iter().any(is_answer) {
            true => quiet::judge(self.news, self.mark(), &engine.domain()),
            false => quiet::Verdict::GoOn,
        };
        self.lanes.prefer_as_written(verdict == quiet::Verdict::Measure);
        verdict == quiet::Verdict::Stop || self.limits.max_failures.is_some_and(|most| failures >= most)
    }

    /// Lets the running trials end. Once the time is up, it waits only for a fresh start that is far
    /// behind its peers, since giving that up would hide a hang.
    fn drain(&mut self, engine: &mut Engine, until: Duration) -> Result<(), Halt> {
        engine.cancel(|request| matches!(request.probe, Probe::Survey { .. }));
        while engine.is_busy() {
            let is_late = engine.now() >= until;
            if is_late {
                let overdue = engine.timeouts().overdue_after();
                let suspects =
                    engine.running().filter(|(request, ran)| request.mode == Mode::Start && *ran > overdue);
                let suspects: Vec<Request> = suspects.map(|(request, _)| request.clone()).collect();
                if suspects.is_empty() {
                    engine.abandon()?.iter().try_for_each(|trial| self.record_late(trial, engine))?;
                    break;
                }
                engine.cancel(|request| request.mode != Mode::Start);
            }
            if let Some(trial) = engine.next(if is_late { Duration::MAX } else { until })? {
                self.record(&trial, engine);
            }
        }
        Ok(())
    }

    fn record_late(&mut self, trial: &Trial, engine: &Engine) -> Result<(), Halt> {
        self.record(trial, engine);
        engine.log(trial)
    }

    /// Returns whether the finding has been confirmed, or there has been a recount.
    fn confirm(&mut self, engine: &mut Engine, at: usize, until: Duration) -> Result<bool, Halt> {
        let snapshots = self.lanes.retire(engine)?;
        let effort = if self.is_over { Effort::Thorough } else { Effort::Quick };
        let has_passed = self.counts.as_written().passes() > 0;
        let scene = confirm::Scene {
            base: &Request::default(),
            snapshots: &snapshots,
            has_passed,
            starts: self.counts.starts,
            effort,
        };
        // Where the user has set no time, a hang gets as long as it takes to wait it out once more.
        let wait = engine
            .timeouts()
            .limit()
            .filter(|_| self.limits.until_quiet && self.findings[at].example.is_timeout());
        let overtime = OVERTIME.max(engine.pace() * 4).saturating_add(wait.unwrap_or_default());
        let limit = until.saturating_add(overtime).saturating_sub(engine.now());
        let (finding, was_isolated) = (&mut self.findings[at], engine.is_isolated());
        let test = |engine: &mut Engine| {
            confirm::confirm(engine, finding, &scene)?;
            finding.is_broken = finding.status == Status::Confirmed && confirm::is_broken(engine, finding)?;
            Ok(())
        };
        let was_in_time = engine.within(limit, test)?.is_some();
        let is_broken = finding.is_broken;
        if !was_in_time {
            engine.retire()?;
            confirm::give_up(finding);
            (self.is_over, self.was_cut_short) = (true, engine.time_left().is_zero());
        }
        self.is_over |= engine.is_spoiled();
        let is_final = self.is_over || finding.status == Status::Confirmed;
        finding.confirm_at = if is_final { u64::MAX } else { finding.count * 3 };
        if finding.status == Status::Dismissed(Artefact::Fork) {
            finding.witnesses.iter().filter_map(|it| it.depth).for_each(|depth| self.lanes.forbid(depth));
        }
        let (status, is_isolated_now) = (finding.status, engine.is_isolated() && !was_isolated);
        if is_isolated_now {
            // These can no longer be tested as they were seen. One that is the target's own will come again.
            let is_untestable =
                |it: &&mut Finding| it.status == Status::Unconfirmed && confirm::may_be_collision(it);
            self.findings
                .iter_mut()
                .filter(is_untestable)
                .for_each(|finding| finding.status = Status::Dismissed(Artefact::BeforeIsolation));
        }
        let is_tainted = matches!(
            status,
            Status::Dismissed(Artefact::Overlap | Artefact::Leftover | Artefact::Instrument)
        );
        let is_left_out = is_broken && self.leave_out_broken(engine);
        let must_recount = is_tainted || is_left_out || is_isolated_now || engine.is_spoiled();
        if must_recount {
            self.recount(engine);
        }
        let at = self.findings.tidy(at);
        Ok(must_recount || self.findings[at].status == Status::Confirmed)
    }

    fn record(&mut self, trial: &Trial, engine: &Engine) {
        self.lanes.on_end(trial);
        if trial.purpose.is_hunt() {
            self.pending -= 1;
            self.count(trial, engine.jobs() == 1 && !self.lanes.may_fork(engine));
        }
        engine.observer().standing(self.counts.trials, self.confirmed_failures());
    }

    fn count(&mut self, trial: &Trial, is_alone: bool) {
        self.counts.add(trial);
        trial.failures().for_each(|failure| self.count_failure(trial, failure, is_alone));
    }

    fn count_failure(&mut self, trial: &Trial, failure: &Failure, is_alone: bool) {
        if self.findings.place_of(&failure.signature).is_none() {
            self.news = self.mark();
        }
        let Some(at) = self.findings.place_for(failure) else { return };
        let (finding, is_fork) = (&mut self.findings[at], trial.purpose == Purpose::Fork);
        match finding.status {
            Status::Dismissed(Artefact::Fork) if is_fork => {
                trial.request.mode.inherited().into_iter().for_each(|depth| self.lanes.forbid(depth))
            }
            Status::Dismissed(Artefact::Dependency) if trial.request.plan.order.is_reordered() => {
                finding.witnesses.clear()
            }
            // What was blamed is gone, and the failure is not.
            Status::Dismissed(_) => *finding = Finding::new(failure.clone()),
            // Such a parent may fail every fork, which would teach nothing more.
            Status::Unconfirmed if is_fork => self.lanes.drop_parent(trial),
            _ => {}
        }
        finding.record(trial, failure);
        finding.seen_alone |= is_alone;
    }
}

/// The next trial to end. Until some trial has, there is no timeout, and only the user can tell slow from hung.
fn next(engine: &mut Engine, until: Duration) -> Result<Option<Trial>, Halt> {
    /// The user is told after the first, and a hunt with no time limit gives up after the second.
    const FIRST_WAITS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(30 * 60)];
    if engine.timeouts().limit().is_some() {
        return engine.next(until);
    }
    let trial = engine.next(until.min(engine.now() + FIRST_WAITS[0]))?;
    if trial.is_some() || !engine.is_busy() || engine.now() >= until {
        return Ok(trial);
    }
    engine.observer().note("no trial has ended yet; if the target hangs, say when with --timeout");
    let trial = engine.next(if until == Duration::MAX { engine.now() + FIRST_WAITS[1] } else { until })?;
    if trial.is_none() {
        engine.cancel(|_| true);
    }
    Ok(trial)
}
