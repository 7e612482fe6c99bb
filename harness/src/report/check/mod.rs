//! A checked suite, as a test runner would print it.

pub mod github;
pub mod junit;

use super::format::{count, seconds};
use super::text::{self, BAD, GOOD, LABEL, Page};
use crate::commands::check::{Checked, StageKind, Status, Suite};

/// Such as "0/4 as saved, 0/40 nearby, 0/2,000 in a hunt".
fn stages(checked: &Checked) -> String {
    let stages = checked.stages.iter().map(|stage| {
        let place = match stage.stage {
            StageKind::Replay => "as saved",
            StageKind::Nearby => "nearby",
            StageKind::Hunt => "in a hunt",
        };
        format!("{}/{} {place}", count(stage.tally.failures), count(stage.tally.trials))
    });
    stages.collect::<Vec<_>>().join(", ")
}

/// What is printed as a case ends.
pub fn line(checked: &Checked) -> String {
    let (style, word) = match checked.status {
        Status::Passed => (GOOD, "PASS "),
        Status::KnownBug => (GOOD, "XFAIL"),
        Status::Failed => (BAD, "FAIL "),
        Status::Skipped => (LABEL, "SKIP "),
        Status::Error => (BAD, "ERROR"),
    };
    let message = checked.message.lines().next().unwrap_or_default().to_owned();
    let parts = [checked.case.display().to_string(), stages(checked), message];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    let mut page = Page::default();
    page.styled(style, word, format!(" [{:>6}] {}", seconds(checked.seconds), parts.join("   ")));
    checked.notes.iter().for_each(|note| page.line(format!("               note: {note}")));
    page.0
}

/// All that is known of a case that did not pass.
pub fn details(checked: &Checked) -> String {
    let mut page = Page::default();
    page.line(&checked.message);
    if !checked.conditions.is_empty() {
        page.field("with", checked.conditions.join(",\nand "));
    }
    text::findings(&mut page, &checked.findings, &[]);
    page.0
}

fn is_wrong(checked: &Checked) -> bool {
    matches!(checked.status, Status::Failed | Status::Error)
}

/// What follows the cases' lines.
pub fn conclusion(suite: &Suite) -> String {
    let mut page = Page::default();
    for checked in suite.cases.iter().filter(|checked| is_wrong(checked)) {
        page.line("");
        page.styled(
            BAD,
            &format!("--- {}", checked.case.display()),
            format!("   {}", checked.title).trim_end(),
        );
        page.0 += &details(checked);
    }
    let (known, errors) = (suite.count(Status::KnownBug), suite.count(Status::Error));
    page.line("");
    let remarks = [
        suite.interrupted.then(|| "interrupted".into()),
        (known > 0).then(|| format!("{known} passed by failing as expected")),
        (errors > 0).then(|| format!("{errors} could not be checked")),
        Some(format!("seed {}", suite.seed)),
    ];
    page.line(remarks.into_iter().flatten().collect::<Vec<String>>().join("; "));
    let (passed, failed) = (suite.count(Status::Passed) + known, suite.count(Status::Failed) + errors);
    let totals = format!("{passed} passed, {failed} failed, {} skipped", suite.count(Status::Skipped));
    page.styled(if failed == 0 { GOOD } else { BAD }, &totals, "");
    page.0
}
