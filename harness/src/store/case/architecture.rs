//! What becomes of a case on another architecture than the one that it was saved on.

use super::CaseFile;
use crate::arch::{Conventions, Native};
use crate::plan::Factor;

/// A saved case that names no architecture is from the first release, which ran on this one alone.
const FIRST: &str = "x86-64";

/// Takes out of the plan what cannot run here. For a case from another architecture, it returns a note that says
/// what is lost.
pub(super) fn carry_over(file: &mut CaseFile) -> Option<String> {
    let saved_on = file.architecture.as_deref().or(file.measured.as_ref().map(|_| FIRST));
    let saved_on = saved_on.filter(|name| !name.eq_ignore_ascii_case(Native::NAME))?.to_owned();
    let (plan, timing) = (&file.plan, &file.plan.timing);
    let has_native_sites = timing.sites().any(|site| site.is_in_code() && !site.point.is_in_python());
    let addresses = [
        (has_native_sites || timing.calls.is_some() || timing.schedule.is_some(), "the places of its pauses"),
        (plan.layout.is_some(), "its memory layout"),
        (Factor::Alloc.definition().is_tied_to_build(plan), "its choice of heap blocks to watch"),
    ];
    let addresses =
        Vec::from_iter(addresses.into_iter().filter_map(|(is_lost, what)| is_lost.then_some(what)));
    let mut lost = Vec::from_iter(
        file.plan.cpu.take().map(|model| format!("its emulated {model} CPU, which is left out")),
    );
    if !addresses.is_empty() {
        lost.push(format!(
            "{}, which mean nothing in `replay` and are drawn anew by `check`",
            addresses.join(" and ")
        ));
    }
    let fate = match lost.is_empty() {
        true => "its whole plan carries over, though its saved rate may not".into(),
        false => format!("its saved rate does not carry over, nor {}", lost.join("; nor ")),
    };
    Some(format!("the case was saved on {saved_on}, and this is {}: {fate}", Native::NAME))
}
