//! What the Markdown and the HTML report both say, before either gives it a form.

use super::machines;
use super::words::counted;
use crate::exec::Thread;
use crate::exec::inspect::{Frame, PythonFrame};
use crate::explain::fingerprint::Fingerprint;
use crate::stats::Tally;
use crate::store::summary::{Condition, FindingSummary, Minimal, Rate, Summary};
use crate::triage::{Kind, telling_frames};
use std::collections::BTreeSet;

const MAX_FRAMES: usize = 24;
const MAX_THREADS: usize = 8;
const MAX_LINE: usize = 300;

/// At most `most` characters, and a mark where there were more.
pub fn clipped(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.into(), |(at, _)| format!("{}…", &text[..at]))
}

pub fn line(text: &str) -> String {
    clipped(&text.replace('\n', " "), MAX_LINE)
}

/// Such as "SIGABRT in vocab::Model::load at line 14".
pub fn headline(finding: &FindingSummary) -> String {
    let function = finding.frames.first().map(Frame::name).filter(|_| finding.kind == Kind::Crash);
    let function = function.map_or_else(String::new, |name| format!(" in {name}"));
    line(&format!("{}{function}{}", finding.title, super::text::place(finding)))
}

pub fn caveats(finding: &FindingSummary) -> impl Iterator<Item = &'static str> {
    let caveats = [
        (!finding.confirmed, "Unconfirmed: it has not yet been seen on a fresh start alone."),
        (!finding.in_your_order, "It was seen only with statements moved, not in the written order."),
    ];
    caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text)
}

/// This finding's own rate as written: one, or one for each machine.
pub fn as_written(finding: &FindingSummary, summary: &Summary) -> Vec<(String, Rate)> {
    let rates: Vec<_> = match &finding.spread {
        None => vec![("as written".into(), summary.as_written.part(finding.as_written))],
        Some(spread) => std::iter::zip(machines::apart(summary), &spread.machines)
            .map(|(machine, seen)| {
                let label = format!("as written on {}", machines::hosts(&machine.hosts));
                (label, machine.as_written.part(seen.as_written.failures))
            })
            .collect(),
    };
    rates.into_iter().filter(|(_, rate)| rate.trials > 0).collect()
}

/// A label, and what follows it.
pub fn condition(condition: &Condition) -> (&'static str, String) {
    let phrases = condition.phrases.join(", and ");
    match condition.evidence {
        Some(need) => {
            ("Needs", format!("{phrases} ({} failed with it, {} without)", need.with, need.without))
        }
        None => ("With", format!("{phrases} (not shown to matter)")),
    }
}

pub fn workarounds(finding: &FindingSummary) -> impl Iterator<Item = String> {
    finding.avoids.iter().map(|avoidance| {
        let after = Tally { trials: avoidance.trials, failures: 0 };
        format!(
            "{} ({after} failed under stress, and {} without the change)",
            avoidance.change, avoidance.sham
        )
    })
}

pub fn faces(finding: &FindingSummary) -> impl Iterator<Item = String> {
    finding.faces.iter().take(MAX_FRAMES).map(|face| {
        let place = face.place.as_ref().map_or_else(String::new, |place| format!(" in {place}"));
        format!("{} ({})", line(&format!("{}{place}", face.title)), counted(face.count, "trial"))
    })
}

pub fn replay_command(minimal: &Minimal) -> String {
    let case = minimal.case.to_string_lossy();
    // Quoted, the home's `~` would name a folder of its own.
    let (home, rest) = case.strip_prefix("~/").map_or(("", &*case), |rest| ("~/", rest));
    format!("stressrun replay {home}{}", shlex::try_quote(rest).unwrap_or(rest.into()))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Python,
    Native,
    /// `abort`, the allocator, the interpreter and their like.
    Runtime,
    Remark,
}

pub struct Row {
    pub layer: Layer,
    pub function: String,
    pub place: String,
}

pub struct Stack {
    pub title: String,
    /// Innermost first.
    pub rows: Vec<Row>,
}

impl Row {
    fn remark(text: String) -> Self {
        Self { layer: Layer::Remark, function: text, place: String::new() }
    }

    fn native(frame: &Frame) -> Self {
        let is_telling = !frame.is_runtime() && telling_frames(std::slice::from_ref(frame)).next().is_some();
        let module = frame.function.as_ref().map(|_| frame.module.clone());
        let place: Vec<_> = [frame.source(), module].into_iter().flatten().collect();
        let layer = if is_telling { Layer::Native } else { Layer::Runtime };
        Self { layer, function: line(&frame.name()), place: line(&place.join(", ")) }
    }

    fn python(frame: &PythonFrame) -> Self {
        let place = line(&format!("{}:{}", frame.file, frame.line));
        Self { layer: Layer::Python, function: line(&frame.function), place }
    }
}

fn capped(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    if rows.len() > MAX_FRAMES + 1 {
        let left_out = rows.split_off(MAX_FRAMES).len();
        rows.push(Row::remark(format!("and {}", counted(left_out as u64, "more frame"))));
    }
    rows
}

/// The native frames up to the interpreter's loop, and then the Python frames that it was running.
fn together(thread: &Thread) -> Vec<Row> {
    let is_loop =
        |frame: &Frame| frame.function.as_deref().is_some_and(|it| it.starts_with("_PyEval_EvalFrame"));
    let cut = thread.frames.iter().position(is_loop).filter(|_| !thread.python.is_empty());
    let (inner, outer) = thread.frames.split_at(cut.map_or(thread.frames.len(), |at| at + 1));
    let mut rows = capped(inner.iter().map(Row::native));
    rows.extend(capped(thread.python.iter().map(Row::python)));
    // One call of the loop runs any number of Python frames, so these have no known place among them.
    let callers = capped(outer.iter().filter(|frame| !frame.is_runtime()).map(Row::native));
    if !callers.is_empty() {
        rows.push(Row::remark("native code that called back into Python on the way".into()));
        rows.extend(callers);
    }
    rows
}

/// The failing thread's, or every thread's for a hang, and then those of a misused block.
pub fn stacks(finding: &FindingSummary) -> Vec<Stack> {
    let is_hang = finding.kind == Kind::Hang;
    let title = |thread: &Thread| {
        let main = if thread.id == thread.process { " (main)" } else { "" };
        let waits = thread.waits_for.map(|owner| format!(", waiting for a mutex that {owner} holds"));
        match is_hang {
            true => format!("Thread {}{main}{}", thread.id, waits.unwrap_or_default()),
            false => "Where it failed".into(),
        }
    };
    let threads = finding.threads.iter().take(if is_hang { MAX_THREADS } else { 1 });
    let mut stacks: Vec<_> = threads.map(|it| Stack { title: title(it), rows: together(it) }).collect();
    if let Some(heap) = &finding.heap {
        let block = format!("the {}-byte block", heap.size);
        for (verb, frames) in
            [("misused", &heap.access), ("freed", &heap.freed), ("allocated", &heap.allocated)]
        {
            let rows = capped(frames.iter().map(Row::native));
            stacks.push(Stack { title: format!("Where {block} was {verb}"), rows });
        }
    }
    stacks.retain(|stack| !stack.rows.is_empty());
    stacks
}

/// Labels and values.
pub fn environment(fingerprint: &Fingerprint) -> Vec<(&'static str, String)> {
    let Fingerprint { system, kernel, glibc, cpu, cpus, emulation, python, variables, libraries, .. } =
        fingerprint;
    let packages = libraries.values().filter_map(|file| file.package.as_ref().zip(file.version.as_ref()));
    let packages: BTreeSet<_> = packages.map(|(name, version)| format!("{name} {version}")).collect();
    let variables: Vec<_> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let rows = [
        ("System", system.clone()),
        ("Kernel", kernel.clone()),
        ("glibc", glibc.clone()),
        ("CPU", format!("{cpu} ({cpus} available)")),
        ("Emulated by", if emulation == "none" { String::new() } else { emulation.clone() }),
        ("Python", python.clone()),
        ("Packages loaded", packages.into_iter().collect::<Vec<_>>().join(", ")),
        ("Variables", variables.join(" ")),
    ];
    rows.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// One for each machine, under its hosts' names where there are several.
pub fn fingerprints(summary: &Summary) -> Vec<(Option<String>, &Fingerprint)> {
    match machines::apart(summary) {
        [] => summary.fingerprint.iter().map(|fingerprint| (None, fingerprint)).collect(),
        all => all
            .iter()
            .filter_map(|it| Some((Some(machines::hosts(&it.hosts)), it.fingerprint.as_ref()?)))
            .collect(),
    }
}

/// Such as "5,000 trials in 48 s, 412 of them fresh starts (seed 7)".
pub fn extent(summary: &Summary) -> String {
    let shard = summary.shard.as_ref().map(|shard| format!(", shard {}", shard.slot));
    let origin = machines::origin(summary).map(|origin| format!(", merged from {origin}"));
    format!(
        "{}{} in {}, {} of them fresh starts (seed {}{})",
        if summary.interrupted { "Interrupted after " } else { "" },
        counted(summary.trials, "trial"),
        super::words::seconds(summary.seconds),
        super::words::count(summary.starts),
        summary.seed,
        shard.or(origin).unwrap_or_default()
    )
}

/// What qualifies the result: the factors, the notes, and the failures that were not the target's.
pub fn remarks(summary: &Summary) -> Vec<String> {
    const MOST: usize = 50;
    let varied: Vec<_> = summary.varied.iter().map(|factor| factor.name()).collect();
    let varied = format!("Varied: {}", if varied.is_empty() { "nothing".into() } else { varied.join(", ") });
    let differences = machines::differences(summary).into_iter().map(|text| format!("Differs: {text}"));
    let notes = summary.notes.iter().map(|note| format!("Note: {note}"));
    let artefacts = summary.artefacts.iter().take(MOST).map(|it| {
        format!("Not counted: {} in {}; {}", line(&it.title), counted(it.count, "trial"), it.of.describe())
    });
    [varied].into_iter().chain(differences).chain(notes).chain(artefacts).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_frames_take_the_place_of_the_interpreter() {
        let frame = |(module, name): (&str, &str)| Frame {
            module: module.into(),
            function: Some(name.into()),
            ..Frame::default()
        };
        let eval = ("python3", "_PyEval_EvalFrameDefault");
        let frames =
            [("libc.so.6", "abort"), ("a.so", "load"), eval, ("b.so", "visit"), eval, ("python3", "main")];
        let python =
            ["inner", "outer"].map(|it| PythonFrame { file: "a.py".into(), line: 1, function: it.into() });
        let rows = together(&Thread {
            frames: frames.map(frame).into(),
            python: python.into(),
            ..Thread::default()
        });
        let frames = rows.iter().filter(|row| row.layer != Layer::Remark).map(|row| row.function.as_str());
        assert_eq!(frames.collect::<Vec<_>>(), ["abort", "load", eval.1, "inner", "outer", "visit"]);
    }
}
