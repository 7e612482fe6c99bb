//! Puts together what a back end, the shim and the agent saw of a trial that has ended.

use super::job::Job;
use super::output::Capture;
use super::{notes, recorded, sites};
use crate::control;
use crate::exec::{End, Outcome, Probe, Request, Void};
use crate::plan::Factor;
use crate::plan::site::SeenSite;
use crate::plan::timing::Delay;
use crate::target::Program;
use crate::target::suite::Status;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

/// What a back end saw.
pub struct Ended {
    pub end: End,
    pub capture: Capture,
    /// Why a failure would prove nothing.
    pub doubt: Option<Void>,
}

pub struct Report {
    /// The back end adds what only it knows.
    pub outcome: Outcome,
    /// Also if that is void.
    pub has_failed: bool,
}

impl Report {
    pub fn add_pauses(&mut self, fired: impl IntoIterator<Item = (Delay, SeenSite)>) {
        for (delay, seen) in fired {
            self.outcome.sites.push((delay.site.clone(), seen));
            self.outcome.fired.push(delay);
        }
    }
}

impl Job {
    /// `place_of` says where in the source a call is, from its module's path and its return address there.
    pub fn report(
        &mut self,
        request: &Request,
        Ended { mut end, mut capture, doubt }: Ended,
        place_of: impl FnMut(&str, u64) -> String,
    ) -> io::Result<Report> {
        let (stdout, suite) = (capture.take_whole_stdout(), self.target.as_suite());
        let told = if suite.is_some() && self.target.is_python() { self.files.notes()? } else { stdout };
        let mut exit = if let End::Exit(status) = end { Some(status) } else { None };
        let tests =
            suite.map(|suite| suite.results(&request.selection(), &told, &mut exit)).unwrap_or_default();
        end = exit.map_or(end, End::Exit);
        let has_failed = !matches!(end, End::Exit(0) | End::Paused { .. } | End::Void(_))
            || end == End::Exit(0) && tests.iter().any(|run| matches!(run.status, Status::Failed(_)))
            || capture.has_match()
            || end == End::Exit(0) && capture.has_thread_exception();
        if has_failed && let Some(void) = self.fault_of_ours(request, end, doubt) {
            end = End::Void(void);
        }

        let (agent, is_covered) = (request.uses_agent(&self.target), request.probe == Probe::Coverage);
        if is_covered || request.probe == Probe::Sites && !request.plan.cut.has_all_tests() {
            self.sites = sites::ReportedSites::default();
        }
        let has_notes = has_failed || is_covered || request.probe == Probe::Trace || request.logs_imports();
        let noted = if agent && has_notes { self.files.notes()? } else { String::new() };
        let counts_steps = agent || matches!(self.target.program, Program::Libraries(_));
        let (log, has_sites) = (&self.control.get().log, request.uses_shim() && self.control.logs_sites);
        let outcome = Outcome {
            end,
            begun: counts_steps.then(|| self.control.get().step.load(Relaxed) as usize),
            concurrent: self.control.has_flag(control::FLAG_CONCURRENT) || notes::is_concurrent(&noted),
            own_allocator: self.has_own_allocator(request),
            sites: if has_sites { self.sites.unreported(log) } else { Vec::new() },
            leaks: told.lines().filter_map(|line| Some(line.strip_prefix("leak\t")?.into())).collect(),
            listing: if request.probe == Probe::Listing { told } else { String::new() },
            imports: notes::imports(&noted).collect(),
            trace: recorded::trace(&noted),
            collections: notes::collections(&noted).collect(),
            uses: self.control.uses().chain(notes::uses(&noted)).collect(),
            occasions: log.interventions.load(Relaxed),
            observations: notes::observations(&noted).collect(),
            tests,
            ..Outcome::default()
        };
        let mut report = Report { outcome, has_failed };
        if has_failed || is_covered {
            report.add_pauses(sites::fired(log, place_of));
            report.add_pauses(notes::pauses(&noted).map(|delay| (delay, SeenSite::default())));
        }
        if has_failed || is_covered || capture.has_unraisable_exception() {
            report.outcome.output = capture.into_output();
            report.outcome.output.stderr += &self.files.last_words()?;
        }
        Ok(report)
    }

    /// The shim reports any allocator but glibc's. One that the plan itself preloaded is not the target's own.
    fn has_own_allocator(&self, request: &Request) -> bool {
        self.control.has_flag(control::FLAG_DEEPBIND)
            || self.control.has_flag(control::FLAG_OWN_ALLOCATOR) && request.plan.alloc.allocator.is_none()
    }

    /// Why a trial's failure may not be the target's.
    fn fault_of_ours(&self, request: &Request, end: End, doubt: Option<Void>) -> Option<Void> {
        let alloc = &request.plan.alloc;
        let is_bypassed = self.has_own_allocator(request)
            && (alloc.heap.is_some() || alloc.allocator.is_some())
            || self.control.has_flag(control::FLAG_LOOKED_UP) && alloc.allocator.is_some();
        if is_bypassed {
            Some(Void::OwnAllocator)
        } else if end == End::OutOfMemory && request.plan.has(Factor::Alloc) {
            Some(Void::Inflated)
        } else {
            doubt.or(self.control.has_flag(control::FLAG_INCONSISTENT).then_some(Void::Disturbed))
        }
    }
}
