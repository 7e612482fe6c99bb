//! Judges outcomes: whether a trial failed, how, and which failures are the same.

mod detail;
mod last_words;
mod pattern;
mod signature;
mod stack;
#[cfg(test)]
mod tests;
pub mod traceback;

pub use last_words::is_clash;
pub use signature::Signature;
pub use stack::telling_frames;

use crate::exec::inspect::{Frame, PythonFrame};
use crate::exec::{BlockOrigin, Crash, End, HeapFault, Outcome, Output, Thread, Void};
use crate::plan::Plan;
use crate::plan::timing::Delay;
use crate::target::Target;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::Path;
use traceback::Raised;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Crash,
    Hang,
    Exception,
    Exit,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Pass,
    Fail(Box<Failure>),
    /// A snapshot is ready.
    Paused,
    Void(Void),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub signature: Signature,
    /// Such as "SIGABRT", "KeyError" or "exit status 3".
    pub title: String,
    pub signal: Option<String>,
    /// The step that was running. One past the last stands for shutdown.
    pub step: Option<usize>,
    /// The line of the script.
    pub line: Option<u32>,
    /// The thread that failed comes first.
    pub threads: Vec<Thread>,
    pub in_child: bool,
    /// Where the processor faulted.
    pub address: Option<u64>,
    pub heap: Option<HeapFault>,
    pub last_watched: Option<BlockOrigin>,
    /// glibc's message, `what()`, a panic, an exception or a sanitizer's summary.
    pub last_words: Option<String>,
    pub fired: Vec<Delay>,
    pub stdout: String,
    pub stderr: String,
}

impl Failure {
    pub fn kind(&self) -> Kind {
        self.signature.kind
    }

    /// Of the thread that failed, innermost first.
    pub fn frames(&self) -> &[Frame] {
        self.threads.first().map_or(&[], |thread| &thread.frames)
    }

    pub fn python(&self) -> &[PythonFrame] {
        self.threads.first().map_or(&[], |thread| &thread.python)
    }

    /// Whether glibc aborted on finding its heap damaged.
    pub fn is_heap_damage(&self) -> bool {
        self.signature.place.as_deref() == Some(HEAP_DAMAGE)
    }

    pub fn is_timeout(&self) -> bool {
        self.signature.ending == TIMEOUT
    }
}

const HEAP_DAMAGE: &str = "heap damage";
const TIMEOUT: &str = "timeout";
const OUT_OF_MEMORY: &str = "out of memory";

#[derive(Clone, Default)]
pub struct Triage {
    /// Crashes of child processes that the target has been seen to survive, as a death test does.
    survived: HashSet<(i32, Option<String>)>,
}

pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |known| known.as_str().into())
}

impl Triage {
    pub fn judge(&mut self, target: &Target, plan: &Plan, outcome: &mut Outcome) -> Verdict {
        let output = std::mem::take(&mut outcome.output);
        let mut failure = match outcome.end {
            End::Paused { .. } => return Verdict::Paused,
            End::Void(why) => return Verdict::Void(why),
            End::Exit(0) if output.matched.is_none() => {
                for crash in &outcome.crashes {
                    self.survived.extend([(crash.signal, None), (crash.signal, stack::place(crash))]);
                }
                return Verdict::Pass;
            }
            _ if output.ignored => return Verdict::Pass,
            End::Signal(signal) => {
                let own = outcome.crashes.iter().find(|crash| !crash.in_child);
                let unseen = Crash { signal, ..Crash::default() };
                let (crash, ending) = (own.unwrap_or(&unseen), signal_name(signal));
                // A shell dies of the signal that its command died of.
                crashed(
                    self.fatal_to_child(outcome)
                        .filter(|child| child.signal == signal && is_echo(crash))
                        .unwrap_or(crash),
                    ending,
                    &output,
                )
            }
            End::Exit(code) => self.exited(code, target, plan, outcome, &output),
            End::OutOfMemory => Failure {
                // Where the last page was taken says little.
                signature: Signature {
                    kind: Kind::Crash,
                    ending: OUT_OF_MEMORY.into(),
                    place: Some(String::new()),
                    detail: None,
                },
                title: OUT_OF_MEMORY.into(),
                threads: std::mem::take(&mut outcome.threads),
                ..Failure::default()
            },
            End::Timeout | End::Deadlock => {
                let ending = if outcome.end == End::Timeout { TIMEOUT } else { "deadlock" };
                match self.fatal_to_child(outcome) {
                    Some(crash) => crashed(crash, ending.into(), &output),
                    None => hung(ending, std::mem::take(&mut outcome.threads)),
                }
            }
        };
        failure.line =
            failure.python().iter().find(|frame| target.is_script(&frame.file)).map(|frame| frame.line);
        failure.step = Self::step_of(&failure, target, plan, outcome.begun);
        failure.fired = std::mem::take(&mut outcome.fired);
        (failure.stdout, failure.stderr) = (output.stdout, output.stderr);
        Verdict::Fail(Box::new(failure))
    }

    fn fatal_to_child<'a>(&self, outcome: &'a Outcome) -> Option<&'a Crash> {
        let mut children = outcome.crashes.iter().filter(|crash| crash.in_child);
        children.find(|crash| !self.survived.contains(&(crash.signal, stack::place(crash))))
    }

    fn exited(&self, code: i32, target: &Target, plan: &Plan, outcome: &Outcome, output: &Output) -> Failure {
        let ending = format!("exit status {code}");
        let failure = |kind, title: &str, place, detail, last_words| Failure {
            signature: Signature { kind, ending: ending.clone(), place, detail },
            title: title.into(),
            last_words,
            ..Failure::default()
        };
        if let Some(crash) = self.fatal_to_child(outcome) {
            crashed(crash, ending, output)
        } else if let Some(report) = last_words::sanitizer_report(&output.stderr) {
            let threads = vec![Thread { frames: report.frames, ..Thread::default() }];
            Failure {
                threads,
                ..failure(Kind::Crash, &report.title, Some(report.place), None, Some(report.summary))
            }
        } else if let Some(raised) = traceback::last(&output.stderr).filter(|_| code == 1) {
            let place = raised.place(|frame| Self::script_line(frame, target, plan));
            let detail = Self::raising_line(&raised, target).map(detail::of_python_line);
            let found = failure(Kind::Exception, &raised.name, Some(place), detail, Some(raised.text()));
            Failure { threads: vec![Thread { python: raised.frames, ..Thread::default() }], ..found }
        } else if code == 0 {
            failure(Kind::Exit, "output matched", Some("--fail-on".into()), None, output.matched.clone())
        } else if let Some((place, message)) = last_words::known_exit(output) {
            failure(Kind::Exit, &ending, Some(place), None, Some(message))
        } else {
            // Unless every child was traced, one may have crashed unseen, and so the place is unknown.
            let place = outcome.watched.then(String::new);
            let detail = detail::of_exit(&output.stderr, &output.stdout);
            failure(Kind::Exit, &ending, place, detail, last_words::last_line(output))
        }
    }

    /// The text of a line, which unlike its number holds in a shrunk script.
    fn script_line(frame: &PythonFrame, target: &Target, plan: &Plan) -> Option<String> {
        let step = target.step_at(frame.line).filter(|_| target.is_script(&frame.file))?;
        let within = (frame.line - target.steps[step].line) as usize;
        Some(plan.source(step, &target.steps).lines().nth(within)?.trim().into())
    }

    /// The line that raised an exception in a module. For the script, the place holds that line already.
    fn raising_line<'a>(raised: &'a Raised, target: &'a Target) -> Option<&'a str> {
        let frame = raised.frames.first().filter(|_| raised.belongs_to_its_line())?;
        if target.is_script(&frame.file) {
            return None;
        }
        // The interpreter quotes the file on disk, even where shrinking has given the module another text.
        let modules = target.as_script().and_then(|script| script.rewritten.as_ref()).into_iter().flatten();
        let replaced = modules.filter(|(name, _)| Path::new(&frame.file).ends_with(name));
        match replaced.max_by_key(|(name, _)| name.len()) {
            Some((_, text)) => text.lines().nth((frame.line as usize).checked_sub(1)?),
            None => raised.source.as_deref(),
        }
    }

    fn step_of(failure: &Failure, target: &Target, plan: &Plan, begun: Option<usize>) -> Option<usize> {
        let len = target.steps.len();
        if let Some(begun) = begun {
            return Some(plan.sequence(len).get(begun.checked_sub(1)?).copied().unwrap_or(len));
        }
        let mut frames = failure.threads.iter().flat_map(|thread| &thread.python);
        let top_level = frames.find(|frame| frame.function == "<module>" && target.is_script(&frame.file));
        let is_shutdown = |frame: &Frame| {
            matches!(frame.function.as_deref(), Some("Py_FinalizeEx" | "Py_Finalize" | "exit"))
        };
        let shutting_down =
            || !failure.in_child && failure.threads.iter().flat_map(|thread| &thread.frames).any(is_shutdown);
        top_level.and_then(|frame| target.step_at(frame.line)).or_else(|| shutting_down().then_some(len))
    }
}

fn is_echo(crash: &Crash) -> bool {
    crash.address.is_none()
        && crash
            .threads
            .first()
            .is_none_or(|thread| thread.frames.iter().all(|frame| frame.function.as_deref() != Some("abort")))
}

fn crashed(crash: &Crash, ending: String, output: &Output) -> Failure {
    let last_words = last_words::before_crash(output);
    // glibc notices damage in whichever call comes next, so that call says nothing about the bug.
    let damaged = crash.heap.is_none()
        && crash.signal == libc::SIGABRT
        && last_words.as_deref().is_some_and(last_words::is_heap_damage);
    let place = if damaged { Some(HEAP_DAMAGE.into()) } else { stack::place(crash) };
    // A program ends itself with one of these signals. Before any other, its output is unrelated.
    let is_deliberate = [libc::SIGABRT, libc::SIGTRAP, libc::SIGILL].contains(&crash.signal);
    let detail =
        last_words.as_deref().filter(|_| is_deliberate && crash.heap.is_none()).and_then(detail::of_abort);
    let signal = signal_name(crash.signal);
    Failure {
        signature: Signature { kind: Kind::Crash, ending, place, detail },
        title: signal.clone(),
        signal: Some(signal),
        threads: crash.threads.clone(),
        in_child: crash.in_child,
        address: crash.address,
        heap: crash.heap.clone(),
        last_watched: crash.last_watched.clone(),
        last_words,
        ..Failure::default()
    }
}

fn hung(ending: &str, threads: Vec<Thread>) -> Failure {
    // A thread that is still running is somewhere else each time.
    let place = if ending == TIMEOUT { Some(String::new()) } else { stack::blocked_places(&threads) };
    Failure {
        signature: Signature { kind: Kind::Hang, ending: ending.into(), place, detail: None },
        title: ending.into(),
        threads,
        ..Failure::default()
    }
}
