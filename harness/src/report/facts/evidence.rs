//! Where a finding failed, in a few lines.

use super::stacks::MAX_THREADS;
use crate::exec::inspect::{Frame, PythonFrame};
use crate::exec::{Misuse, Thread};
use crate::results::summary::{FindingSummary, HeapSummary};
use crate::triage::{Kind, telling_frames};

const MAX_FRAMES: usize = 4;

/// Labels, each with one or more lines: its last words, its stacks, and the history of a misused block.
pub fn evidence(finding: &FindingSummary) -> Vec<(&'static str, String)> {
    let mut rows = vec![("said", finding.last_words.clone().unwrap_or_default())];
    if finding.kind == Kind::Hang {
        rows.extend(
            finding
                .threads
                .iter()
                .take(MAX_THREADS)
                .map(|thread| ("thread", waiting(thread, &finding.threads))),
        );
    } else {
        let natives: Vec<_> = innermost(&finding.frames, MAX_FRAMES).into_iter().map(native).collect();
        let pythons: Vec<_> = finding.python.iter().take(MAX_FRAMES).map(python).collect();
        rows.extend([("native", natives.join("\n")), ("python", pythons.join("\n"))]);
    }
    rows.extend(finding.heap.iter().map(|heap| ("heap", block(heap))));
    rows.retain(|(_, text)| !text.is_empty());
    rows
}

fn native(frame: &Frame) -> String {
    let module = frame.function.as_ref().map(|_| frame.module.clone()).filter(|module| !module.is_empty());
    [Some(frame.name()), frame.source(), module].into_iter().flatten().collect::<Vec<_>>().join("   ")
}

fn python(frame: &PythonFrame) -> String {
    format!("{}:{} in {}", frame.file.rsplit('/').next().unwrap_or_default(), frame.line, frame.function)
}

/// Up to where the interpreter's loop or the C runtime takes over.
fn innermost<'a>(frames: impl IntoIterator<Item = &'a Frame>, most: usize) -> Vec<&'a Frame> {
    let is_plumbing = |frame: &Frame| {
        frame.function.as_deref().is_some_and(|name| name == "_start" || name.starts_with("_PyEval_"))
    };
    let mut frames = frames.into_iter();
    let first = frames.next();
    first.into_iter().chain(frames.take_while(|frame| !is_plumbing(frame))).take(most).collect()
}

fn chain(frames: Vec<&Frame>) -> String {
    let link = |frame: &&Frame| {
        frame.source().map_or_else(|| frame.name(), |source| format!("{} ({source})", frame.name()))
    };
    frames.iter().map(link).collect::<Vec<_>>().join(" < ")
}

fn waiting(thread: &Thread, all: &[Thread]) -> String {
    let stack = match &thread.python[..] {
        [] => chain(innermost(telling_frames(&thread.frames), 3)),
        frames => frames.iter().take(3).map(python).collect::<Vec<_>>().join(" < "),
    };
    let waits =
        thread.waits_for.map_or(String::new(), |owner| match all.iter().find(|other| other.id == owner) {
            Some(other) if other.process == thread.process => {
                format!(", waits for a mutex that {owner} holds")
            }
            _ => format!(", waits for a mutex held by {owner}, which is not in its process"),
        });
    format!("{}: {stack}{waits}", thread.label())
}

fn block(heap: &HeapSummary) -> String {
    let (size, offset) = (heap.size, heap.offset.unwrap_or(0));
    let what = match heap.misuse {
        Some(Misuse::UseAfterFree) => {
            format!("use of byte {offset} of a {size}-byte block after it was freed")
        }
        Some(Misuse::HeapOverflow) => format!("use of byte {offset} of a {size}-byte block"),
        Some(Misuse::DoubleFree) => format!("a {size}-byte block was freed twice"),
        None => format!("depends on what a new {size}-byte block happens to hold"),
    };
    let stacks = [("by", &heap.access), ("freed in", &heap.freed), ("allocated in", &heap.allocated)];
    let stacks = stacks.into_iter().filter(|(_, frames)| !frames.is_empty());
    stacks.fold(what, |text, (label, frames)| format!("{text}\n{label} {}", chain(innermost(frames, 3))))
}
