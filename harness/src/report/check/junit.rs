//! A checked suite as JUnit XML.

use super::{details, line};
use crate::commands::check::{Checked, Status, Suite};
use crate::report::{plain, printable};
use quick_junit::{NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestSuite};
use std::time::Duration;

const NAME: &str = "stressrun";

pub fn document(suite: &Suite) -> Result<String, SerializeError> {
    let mut cases = TestSuite::new(NAME);
    cases.add_property(("seed", suite.seed.to_string().as_str()));
    cases.set_time(Duration::from_secs_f64(suite.cases.iter().map(|checked| checked.seconds).sum()));
    cases.add_test_cases(suite.cases.iter().map(case));
    let mut report = Report::new(NAME);
    report.add_test_suite(cases);
    // Of the characters that XML forbids, these two are no control characters.
    Ok(report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn case(checked: &Checked) -> TestCase {
    let mut status = match checked.status {
        Status::Passed | Status::KnownBug => TestCaseStatus::success(),
        Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        Status::Skipped => TestCaseStatus::skipped(),
    };
    status.set_message(printable(&checked.message)).set_description(plain(&details(checked)));
    let mut case = TestCase::new(printable(&checked.case.to_string_lossy()), status);
    case.set_classname(NAME).set_time(Duration::from_secs_f64(checked.seconds));
    case.set_system_out(plain(&line(checked)));
    case
}
