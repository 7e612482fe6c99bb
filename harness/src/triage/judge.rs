//! Turns the outcome of a trial into a verdict.

use super::sanitizer::SanitizerReport;
use super::signature::{Signature, exit_status};
use super::traceback::{self, Origin, Raised};
use super::{
    Failure, HEAP_DAMAGE, Kind, TIMEOUT, Verdict, detail, exception, last_words, signal_name, stack, suite,
};
use crate::exec::inspect::Frame;
use crate::exec::{Crash, End, Outcome, Output, Thread};
use crate::plan::Plan;
use crate::target::Target;
use std::collections::HashSet;
use std::mem::take;

const OUT_OF_MEMORY: &str = "out of memory";
/// Each becomes a note in the summary, which should stay short.
const MAX_UNRAISABLE: usize = 8;

/// Judges the trials of one target, and remembers what its passing trials showed.
#[derive(Clone, Default)]
pub struct Triage {
    /// The signal and the place of each crash of a child process that the target has been seen to survive,
    /// as a death test does.
    survived: HashSet<(i32, Option<String>)>,
    unraisable: Vec<Raised>,
}

impl Triage {
    /// Moves the output, the threads and the pauses out of `outcome` and into the failure, if there is one.
    pub fn judge(&mut self, target: &Target, plan: &Plan, outcome: &mut Outcome) -> Verdict {
        let mut output = take(&mut outcome.output);
        last_words::remove_colour(&mut output.stdout);
        last_words::remove_colour(&mut output.stderr);
        let exceptions = traceback::all(&output.stderr);
        let raised_in =
            |origin| exceptions.iter().filter(move |(it, _)| *it == origin).map(|(_, raised)| raised);
        raised_in(Origin::Unraisable).for_each(|raised| self.note_unraisable(raised));
        // The first exception in a thread is often the cause of the later ones.
        // In a suite, the runner has the last word on those.
        let in_thread = raised_in(Origin::Thread).next().filter(|_| target.as_suite().is_none());
        let mut failed_tests =
            target.as_suite().map(|it| suite::failed_tests(it, &outcome.tests)).unwrap_or_default();
        let is_whole = !outcome.tests.iter().any(suite::is_unfinished);
        let mut failure = match outcome.end {
            End::Paused { .. } => return Verdict::Paused,
            End::Void(why) => return Verdict::Void(why),
            End::Exit(_) if !failed_tests.is_empty() && is_whole && !output.ignored => failed_tests.remove(0),
            End::Exit(0) if output.matched.is_none() => {
                for crash in &outcome.crashes {
                    self.survived.extend([(crash.signal, None), (crash.signal, stack::place(crash))]);
                }
                let Some(raised) = in_thread.filter(|_| !output.ignored) else { return Verdict::Pass };
                Failure {
                    in_thread: true,
                    ..exception::failure(raised.clone(), exit_status(0), target, plan)
                }
            }
            _ if output.ignored => return Verdict::Pass,
            End::Signal(signal) => self.killed(signal, outcome, &output),
            End::Exit(code) => {
                // Python exits with status 1 after an exception in the main thread.
                let raised = raised_in(Origin::Main).next_back().filter(|_| code == 1);
                let raised = raised.map(|it| exception::failure(it.clone(), exit_status(code), target, plan));
                self.exited(code, raised, outcome, &output)
            }
            End::OutOfMemory => Failure {
                // The code that took the last page need not be the code that wasted the others.
                signature: signature(Kind::Crash, OUT_OF_MEMORY.into(), Some(String::new())),
                title: OUT_OF_MEMORY.into(),
                threads: take(&mut outcome.threads),
                ..Failure::default()
            },
            End::Timeout | End::Deadlock => {
                let ending = if outcome.end == End::Timeout { TIMEOUT } else { "deadlock" };
                match self.child_crash(outcome) {
                    Some(crash) => crashed(crash, ending.into(), &output),
                    // The others may be waiting for the thread that an exception ended.
                    None => Failure {
                        last_words: in_thread.map(Raised::text),
                        ..hung(ending, take(&mut outcome.threads))
                    },
                }
            }
        };
        failure.line =
            failure.python().iter().find(|frame| target.is_script(&frame.file)).map(|frame| frame.line);
        failure.step = step_of(&failure, target, plan, outcome.begun);
        (failure.fired, failure.switches) = (outcome.fired.clone(), outcome.switches.clone());
        failure.collections = take(&mut outcome.collections);
        (failure.stdout, failure.stderr) = (output.stdout, output.stderr);
        if let Some(tests) = target.as_suite() {
            suite::complete(&mut failure, failed_tests, tests, outcome);
        }
        Verdict::Fail(Box::new(failure))
    }

    /// The distinct exceptions that Python printed and then ignored in the trials so far, such as those in
    /// `__del__`. They are not failures, but deserve a note.
    pub fn take_unraisable(&mut self) -> Vec<Raised> {
        std::mem::take(&mut self.unraisable)
    }

    fn note_unraisable(&mut self, raised: &Raised) {
        let is_same = |known: &Raised| known.place(|_| None) == raised.place(|_| None);
        if self.unraisable.len() < MAX_UNRAISABLE && !self.unraisable.iter().any(is_same) {
            self.unraisable.push(raised.clone());
        }
    }

    /// The first crash of a child process that the target is not known to survive.
    fn child_crash<'a>(&self, outcome: &'a Outcome) -> Option<&'a Crash> {
        let mut children = outcome.crashes.iter().filter(|crash| crash.in_child);
        children.find(|crash| !self.survived.contains(&(crash.signal, stack::place(crash))))
    }

    fn killed(&self, signal: i32, outcome: &Outcome, output: &Output) -> Failure {
        let untraced = Crash { signal, ..Crash::default() };
        let own = outcome.crashes.iter().find(|crash| !crash.in_child).unwrap_or(&untraced);
        // A shell sends itself the signal that its command died of, and then the command's crash counts.
        let child = self.child_crash(outcome).filter(|child| child.signal == signal && was_sent(own));
        crashed(child.unwrap_or(own), signal_name(signal), output)
    }

    /// `raised` is the failure that an uncaught exception would be, if nothing else explains the exit.
    fn exited(&self, code: i32, raised: Option<Failure>, outcome: &Outcome, output: &Output) -> Failure {
        let ending = exit_status(code);
        let exit = |title: &str, place, detail, last_words| Failure {
            signature: Signature { detail, ..signature(Kind::Exit, ending.clone(), place) },
            title: title.into(),
            last_words,
            ..Failure::default()
        };
        // Unless every child was traced, one may have crashed unseen, and so the place is unknown.
        let no_place = outcome.watched.then(String::new);
        if let Some(crash) = self.child_crash(outcome) {
            crashed(crash, ending, output)
        } else if let Some(report) = SanitizerReport::find(&output.stderr) {
            let place = Some(report.place());
            reported(report, signature(Kind::Crash, ending, place))
        } else if let Some(failure) = raised {
            failure
        } else if code == 0 {
            exit("output matched", Some("--fail-on".into()), None, output.matched.clone())
        } else if let Some((place, message)) = last_words::panic_or_loader_error(output) {
            exit(&ending, Some(place), None, Some(message))
        } else if let Some(report) = SanitizerReport::find_unsummarized(&output.stderr) {
            reported(report, signature(Kind::Exit, ending, no_place))
        } else {
            let detail = detail::of_exit(&output.stderr, &output.stdout);
            exit(&ending, no_place, detail, last_words::before_exit(output))
        }
    }
}

fn signature(kind: Kind, ending: String, place: Option<String>) -> Signature {
    Signature { kind, ending, place, ..Signature::default() }
}

/// The step that was running: from the agent's count if it ran, and otherwise from the stacks.
fn step_of(failure: &Failure, target: &Target, plan: &Plan, begun: Option<usize>) -> Option<usize> {
    // The script went on after the exception, and nothing says how far it had come by then.
    if failure.in_thread {
        return None;
    }
    let len = target.steps.len();
    if let Some(begun) = begun {
        return Some(plan.sequence(len).get(begun.checked_sub(1)?).copied().unwrap_or(len));
    }
    let mut frames = failure.threads.iter().flat_map(|thread| &thread.python);
    let top_level = frames.find(|frame| frame.function == "<module>" && target.is_script(&frame.file));
    let is_shutdown =
        |frame: &Frame| matches!(frame.function.as_deref(), Some("Py_FinalizeEx" | "Py_Finalize" | "exit"));
    let shutting_down =
        || !failure.in_child && failure.threads.iter().flat_map(|thread| &thread.frames).any(is_shutdown);
    top_level.and_then(|frame| target.step_at(frame.line)).or_else(|| shutting_down().then_some(len))
}

/// Whether the signal came from `kill` or its like, and not from a fault or from `abort`.
fn was_sent(crash: &Crash) -> bool {
    let mut frames = crash.threads.iter().take(1).flat_map(|thread| &thread.frames);
    crash.address.is_none() && frames.all(|frame| frame.function.as_deref() != Some("abort"))
}

fn crashed(crash: &Crash, ending: String, output: &Output) -> Failure {
    // A sanitizer can be told to abort after its report.
    let report = SanitizerReport::find(&output.stderr);
    let last_words =
        report.as_ref().map(|it| it.summary.clone()).or_else(|| last_words::before_crash(output));
    // glibc notices damage in whichever call comes next, so that call says nothing about the bug.
    let is_damaged = crash.heap.is_none()
        && report.is_none()
        && crash.signal == libc::SIGABRT
        && last_words::reports_heap_damage(&output.stderr);
    let place = if is_damaged { Some(HEAP_DAMAGE.into()) } else { stack::place(crash) };
    // A program ends itself with one of these signals. Before any other, its output is unrelated.
    let is_deliberate = [libc::SIGABRT, libc::SIGTRAP, libc::SIGILL].contains(&crash.signal);
    let detail = match &report {
        _ if !is_deliberate || crash.heap.is_some() => None,
        Some(report) => report.detail().or_else(|| Some(report.place())),
        None => last_words.as_deref().and_then(detail::of_abort),
    };
    let signal = signal_name(crash.signal);
    Failure {
        signature: Signature { kind: Kind::Crash, ending, place, detail, test: None },
        title: signal.clone(),
        signal: Some(signal),
        threads: crash.threads.clone(),
        in_child: crash.in_child,
        address: crash.address,
        uncut: crash.uncut,
        heap: crash.heap.clone().or_else(|| report.as_ref()?.heap_fault()),
        last_watched: crash.last_watched.clone(),
        last_words,
        sanitizer: report,
        ..Failure::default()
    }
}

/// The failure of a program that a sanitizer made exit.
fn reported(report: SanitizerReport, signature: Signature) -> Failure {
    let threads = report.accesses().map(|stack| Thread { frames: stack.frames.clone(), ..Thread::default() });
    Failure {
        signature: Signature { detail: report.detail(), ..signature },
        title: report.title.clone(),
        threads: threads.collect(),
        heap: report.heap_fault(),
        last_words: Some(report.summary.clone()),
        sanitizer: Some(report),
        ..Failure::default()
    }
}

fn hung(ending: &str, threads: Vec<Thread>) -> Failure {
    // After a timeout some thread is still running, and it is somewhere else each time.
    let place = if ending == TIMEOUT { Some(String::new()) } else { stack::blocked_places(&threads) };
    Failure {
        signature: signature(Kind::Hang, ending.into(), place),
        title: if threads.iter().any(|thread| thread.spins) { "endless loop" } else { ending }.into(),
        threads,
        ..Failure::default()
    }
}
