//! The summary on a terminal.

use super::machines;
use super::words::{count, counted, interval, printable, seconds};
use crate::exec::inspect::{Frame, PythonFrame};
use crate::exec::{Misuse, Thread};
use crate::plan::Factor;
use crate::session::{Explanation, Replay};
use crate::store::merged::Machine;
use crate::store::summary::{Cause, FindingSummary, HeapSummary, Minimal, Summary};
use crate::triage::{Kind, telling_frames};
use anstyle::{AnsiColor, Style};

pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(super) const LABEL: Style = Style::new().bold();
const MAX_FRAMES: usize = 4;
const MAX_THREADS: usize = 8;
const MAX_REPRO_LINES: usize = 40;
/// The rest get a line each.
const MAX_FINDINGS_IN_FULL: usize = 6;

/// Every piece of text passes through here, and so through [`printable`].
#[derive(Default)]
pub(super) struct Page(pub String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.styled(Style::new(), "", text);
    }

    pub fn styled(&mut self, style: Style, head: &str, rest: impl AsRef<str>) {
        self.0 += &format!("{style}{}{style:#}{}\n", printable(head), printable(rest.as_ref()));
    }

    /// Later lines of `text` line up under its first.
    pub fn field(&mut self, label: &str, text: impl AsRef<str>) {
        self.styled(LABEL, &format!("  {label:<9}"), text.as_ref().replace('\n', "\n           "));
    }
}

pub fn summary(summary: &Summary) -> String {
    let mut page = Page::default();
    let least = summary
        .steps
        .iter()
        .map(|step| step.runs)
        .chain([summary.shutdown_runs])
        .min()
        .filter(|_| !summary.steps.is_empty());
    let least =
        least.map_or(String::new(), |runs| format!("; every step ran at least {}", counted(runs, "time")));
    let cut_short = if summary.interrupted { "interrupted: " } else { "" };
    page.line(format!(
        "{cut_short}{} in {}{least} (seed {})",
        counted(summary.trials, "trial"),
        seconds(summary.seconds),
        summary.seed
    ));
    machines::origin(summary).iter().for_each(|origin| page.line(format!("merged from    {origin}")));
    machines::differences(summary).iter().for_each(|what| page.line(format!("differs        {what}")));
    machines::as_written(summary).iter().for_each(|rate| page.line(format!("as written     {rate}")));
    let varied: Vec<_> = summary.varied.iter().map(|factor| factor.name()).collect();
    let label = if varied.is_empty() { "not varied     " } else { "under stress   " };
    match summary.findings.len() as u64 {
        0 if varied.is_empty() => page.0 += &format!("{label}{GOOD}no finding{GOOD:#}\n"),
        0 => page.0 += &format!("{label}{GOOD}no finding{GOOD:#}   varied {}\n", varied.join(", ")),
        findings => page.0 += &format!("{label}{BAD}{}{BAD:#}\n", counted(findings, "finding")),
    }
    if summary.findings.is_empty() && !varied.is_empty() {
        not_varied(&mut page, summary);
    }
    for artefact in &summary.artefacts {
        page.line(format!(
            "not counted    {} in {}: {}",
            artefact.title,
            counted(artefact.count, "trial"),
            artefact.of.describe()
        ));
    }
    summary.notes.iter().for_each(|note| page.line(format!("note           {note}")));
    findings(&mut page, &summary.findings, machines::apart(summary));
    page.0
}

fn not_varied(page: &mut Page, summary: &Summary) {
    let left: Vec<_> = Factor::ALL.into_iter().filter(|factor| !summary.varied.contains(factor)).collect();
    let hint = if left.contains(&Factor::Cpu) {
        "; if it fails only on other machines, try --cpu Nehalem"
    } else {
        ""
    };
    if !left.is_empty() {
        let names: Vec<_> = left.iter().map(|factor| factor.name()).collect();
        page.line(format!("not varied     {}{hint}", names.join(", ")));
    }
}

pub fn explanation(explanation: &Explanation) -> String {
    let mut page = Page::default();
    explanation.notes.iter().for_each(|note| page.line(format!("note: {note}")));
    let runs = counted(explanation.trials, "run");
    if let Some(finding) = &explanation.finding {
        heading(&mut page, finding);
        evidence(&mut page, finding);
        causes(&mut page, &explanation.causes, "suspect");
    }
    match (&explanation.finding, explanation.hazards.len() as u64) {
        _ if explanation.interrupted => page.line("interrupted"),
        (Some(_), _) if explanation.causes.is_empty() => page.field("cause", "none found"),
        (Some(_), _) => {}
        (None, 0) => page.line(format!("no failure in {runs}, and no hazard found")),
        (None, found) => {
            page.line(format!("no failure in {runs}; {}, likeliest first", counted(found, "hazard")))
        }
    }
    causes(&mut page, &explanation.hazards, "hazard");
    page.0
}

fn causes(page: &mut Page, causes: &[Cause], unconfirmed: &str) {
    for cause in causes {
        let evidence: String = cause.evidence.iter().map(|line| format!("\n- {line}")).collect();
        let label = if cause.confirmed { "cause" } else { unconfirmed };
        page.field(label, format!("{}: {}{evidence}", cause.kind, cause.summary));
        page.field("fix", &cause.advice);
    }
}

pub fn replay(replay: &Replay) -> String {
    let mut page = Page::default();
    let style = if replay.rate.failures == 0 { GOOD } else { BAD };
    page.styled(style, &format!("{} failed", replay.rate.tally()), format!("   {}", interval(&replay.rate)));
    if let Some(recorded) = replay.recorded {
        page.line(format!("{recorded} failed when the case was saved"));
    }
    if replay.matching < replay.rate.failures {
        page.line(format!(
            "{} failed in another way than the saved one",
            count(replay.rate.failures - replay.matching)
        ));
    }
    replay.notes.iter().for_each(|note| page.line(format!("note: {note}")));
    findings(&mut page, &replay.findings, &[]);
    page.0
}

pub fn finding(finding: &FindingSummary) -> String {
    let mut page = Page::default();
    findings(&mut page, std::slice::from_ref(finding), &[]);
    page.0
}

pub(super) fn findings(page: &mut Page, findings: &[FindingSummary], machines: &[Machine]) {
    for (at, finding) in findings.iter().enumerate() {
        if at <= MAX_FINDINGS_IN_FULL {
            page.line("");
        }
        heading(page, finding);
        if at < MAX_FINDINGS_IN_FULL {
            if finding.spread.is_some() {
                page.field("hosts", machines::spread(finding, machines).join("\n"));
            }
            evidence(page, finding);
            advice(page, finding);
        }
    }
}

/// Such as " at line 14", or nothing.
pub(super) fn place(finding: &FindingSummary) -> String {
    match finding.line {
        _ if finding.in_child => " in a child process".into(),
        Some(line) => format!(" at line {line}"),
        None if finding.at_shutdown => " at shutdown".into(),
        None => String::new(),
    }
}

fn heading(page: &mut Page, finding: &FindingSummary) {
    let place = place(finding);
    let flags = [
        (!finding.confirmed, "   unconfirmed: not yet seen on a fresh start alone"),
        (!finding.in_your_order, "   not in your order"),
    ];
    let flags: String = flags.iter().filter(|(applies, _)| *applies).map(|(_, text)| *text).collect();
    page.styled(
        BAD,
        &finding.id,
        format!("   {}{place}   {}{flags}", finding.title, counted(finding.count, "trial")),
    );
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

fn evidence(page: &mut Page, finding: &FindingSummary) {
    if let Some(words) = &finding.last_words {
        page.field("said", words);
    }
    if finding.kind == Kind::Hang {
        finding
            .threads
            .iter()
            .take(MAX_THREADS)
            .for_each(|thread| page.field("thread", waiting(thread, &finding.threads)));
    } else {
        let stacks = [
            ("native", innermost(&finding.frames, MAX_FRAMES).into_iter().map(native).collect::<Vec<_>>()),
            ("python", finding.python.iter().take(MAX_FRAMES).map(python).collect()),
        ];
        stacks
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .for_each(|(label, lines)| page.field(label, lines.join("\n")));
    }
    if let Some(heap) = &finding.heap {
        page.field("heap", block(heap));
    }
    for face in &finding.faces {
        let place = face.place.as_ref().map_or(String::new(), |place| format!(" in {place}"));
        page.field("also as", format!("{}{place} ({})", face.title, counted(face.count, "trial")));
    }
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
    format!("{}{}: {stack}{waits}", thread.id, if thread.id == thread.process { " (main)" } else { "" })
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

fn advice(page: &mut Page, finding: &FindingSummary) {
    match &finding.minimal {
        Some(minimal) => repro(page, minimal),
        None => {
            let raising = finding.effects.iter().filter(|effect| effect.raises);
            raising.for_each(|effect| {
                page.field(
                    "more with",
                    format!(" {} ({} on, {} off)", effect.factor.name(), effect.on, effect.off),
                )
            });
        }
    }
    for avoidance in &finding.avoids {
        page.field("avoids", format!("{} (0/{} under stress)", avoidance.change, avoidance.trials));
    }
    causes(page, &finding.causes, "suspect");
    if let Some(minimal) = &finding.minimal {
        let case = minimal.case.to_string_lossy();
        page.field("replay", format!("stressrun replay {}", shlex::try_quote(&case).unwrap_or(case.clone())));
    }
}

fn repro(page: &mut Page, minimal: &Minimal) {
    match &minimal.repro {
        Some(repro) => {
            page.styled(LABEL, "  smallest repro", format!(", {} fresh runs:", minimal.rate.tally()));
            repro.lines().take(MAX_REPRO_LINES).for_each(|line| page.line(format!("      {line}")));
            if let Some(more @ 1..) = repro.lines().count().checked_sub(MAX_REPRO_LINES) {
                page.line(format!("      … and {}", counted(more as u64, "more line")));
            }
        }
        None => page.field("case", format!("fails {} fresh runs", minimal.rate.tally())),
    }
    for condition in &minimal.conditions {
        let phrases = condition.phrases.join(",\nand ");
        match condition.evidence {
            Some(need) => page.field("needs", format!("{phrases} ({} without)", need.without)),
            None => page.field("with", format!("{phrases} (not shown to matter)")),
        }
    }
}
