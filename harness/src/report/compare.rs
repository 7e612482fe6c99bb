//! The results of `compare` and `bisect` on a terminal.

use super::format::{counted, percent, seconds};
use super::text::{BAD, GOOD, LABEL, Page};
use crate::commands::bisect::{Bisected, Revision};
use crate::commands::compare::{Compared, SideSummary};
use crate::results::summary::FindingSummary;
use crate::stats::Comparison;

const MAX_FINDINGS: usize = 3;
const MAX_REVISIONS: usize = 60;

fn table<const N: usize>(page: &mut Page, rows: &[[String; N]]) {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    for (at, row) in rows.iter().enumerate() {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        if at == 0 { page.styled(LABEL, line.trim_end(), "") } else { page.line(line.trim_end()) }
    }
}

/// Such as "SIGABRT in load: what(): bad cast".
fn brief(finding: &FindingSummary) -> String {
    let place = finding.frames.first().map(|frame| format!(" in {}", frame.name()));
    let words =
        finding.last_words.as_ref().map(|words| format!(": {}", words.chars().take(160).collect::<String>()));
    format!("{}{}{}", finding.title, place.unwrap_or_default(), words.unwrap_or_default())
}

pub fn comparison(compared: &Compared) -> String {
    let mut page = Page::default();
    let cut_short = if compared.interrupted { "interrupted: " } else { "" };
    let trials = counted(compared.sides.iter().map(|side| side.rate.trials).sum(), "fresh start");
    page.line(format!(
        "{cut_short}{trials} {}, in {} (seed {})\n",
        compared.manner,
        seconds(compared.seconds),
        compared.seed
    ));
    let row = |side: &SideSummary| {
        let verdict = match side.verdict {
            None => "baseline".into(),
            Some(Comparison::Better) => "better".into(),
            Some(Comparison::Worse) => "worse".into(),
            Some(Comparison::Same) => format!("the same, within {} points", (compared.margin * 100.0) as f32),
            Some(Comparison::Undecided) => "undecided".into(),
        };
        let (tally, [low, high]) = (side.rate.tally(), side.rate.ci95);
        let interval = format!("{} to {}", percent(low, f64::floor), percent(high, f64::ceil));
        [side.name.clone(), tally.to_string(), percent(tally.rate(), f64::round), interval, verdict]
    };
    let heading = ["", "failed", "rate", "95% interval", "verdict"].map(String::from);
    table(&mut page, &[heading].into_iter().chain(compared.sides.iter().map(row)).collect::<Vec<_>>());
    for side in compared.sides.iter().filter(|side| !side.findings.is_empty() || !side.notes.is_empty()) {
        page.line("");
        page.styled(LABEL, &side.name, "");
        for finding in side.findings.iter().take(MAX_FINDINGS) {
            page.line(format!("  {} × {}", finding.count, brief(finding)));
        }
        side.notes.iter().for_each(|note| page.line(format!("  note: {note}")));
    }
    if compared.sides.iter().any(|side| side.verdict == Some(Comparison::Undecided)) {
        page.line("\nTo decide the rest, raise --iters or --time, or widen --margin.");
    }
    page.0
}

/// Never "100%": the model is not that sure of anything.
fn chance(probability: f64) -> String {
    if probability > 0.999 { "over 99.9%".into() } else { percent(probability, f64::floor) }
}

pub fn bisection(bisected: &Bisected) -> String {
    let mut page = Page::default();
    let cut_short = match (bisected.interrupted, bisected.out_of_time) {
        (true, _) => "interrupted: ",
        (_, true) => "out of time: ",
        _ => "",
    };
    let trials =
        counted(bisected.revisions.iter().map(|revision| revision.tally.trials).sum(), "fresh start");
    let searched = counted(bisected.searched as u64, "revision");
    page.line(format!(
        "{cut_short}{searched}, {trials} {}, in {} (seed {})\n",
        bisected.manner,
        seconds(bisected.seconds),
        bisected.seed
    ));
    let is_crowded = bisected.revisions.len() > MAX_REVISIONS;
    let shown =
        bisected.revisions.iter().filter(|one| !is_crowded || one.tally.trials > 0 || one.skipped.is_some());
    let heading = ["", "failed", "first bad", ""].map(String::from);
    table(&mut page, &[heading].into_iter().chain(shown.map(revision)).collect::<Vec<_>>());
    page.line("");
    let candidates: Vec<_> = bisected.revisions.iter().filter(|one| one.probability.is_some()).collect();
    let confidence = chance(bisected.confidence);
    match candidates[..] {
        [] if bisected.findings.is_empty() => {
            page.styled(GOOD, "no rise shown", ": the bad revision did not fail")
        }
        [] => page.styled(
            LABEL,
            "no rise shown",
            ": the bad revision does not clearly fail more often than the good one",
        ),
        [only] => {
            page.styled(BAD, "first bad revision", format!("   {}   ({confidence} confidence)", only.title));
            only.within
                .iter()
                .for_each(|flags| page.line(format!("  It is a merge. To search its other branch: {flags}")));
        }
        [first, .., last] => page.styled(
            BAD,
            &format!("{} candidates left", candidates.len()),
            format!("   from {} to {}   ({confidence} confidence)", first.title, last.title),
        ),
    }
    bisected.findings.iter().take(MAX_FINDINGS).for_each(|finding| page.field("fails", brief(finding)));
    page.0
}

fn revision(revision: &Revision) -> [String; 4] {
    let skipped = revision
        .skipped
        .as_ref()
        .map(|reason| format!("skipped: {}", reason.lines().next().unwrap_or_default()));
    [
        revision.title.chars().take(60).collect(),
        if revision.tally.trials > 0 { revision.tally.to_string() } else { String::new() },
        revision.probability.map(chance).unwrap_or_default(),
        skipped.unwrap_or_default(),
    ]
}
