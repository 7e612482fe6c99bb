//! What a merged run says of its machines, in the same words for every format.

use super::format::{counted, interval};
use crate::results::merged::{Machine, Sighting};
use crate::results::summary::{FindingSummary, Summary};
use crate::stats::Tally;

const MAX_HOSTS: usize = 4;
const MAX_DIFFERENCES: usize = 3;

/// None unless there are several, whose rates must be kept apart.
pub fn apart(summary: &Summary) -> &[Machine] {
    summary.merged.as_ref().map(|merged| &merged.machines[..]).filter(|all| all.len() > 1).unwrap_or_default()
}

fn first_few(items: &[String], most: usize, separator: &str) -> String {
    match items.split_at_checked(most) {
        Some((few, rest @ [_, ..])) => format!("{} and {} more", few.join(separator), rest.len()),
        _ => items.join(separator),
    }
}

pub fn hosts(hosts: &[String]) -> String {
    first_few(hosts, MAX_HOSTS, ", ")
}

/// Such as "4 runs on a, b".
pub fn origin(summary: &Summary) -> Option<String> {
    let merged = summary.merged.as_ref()?;
    let runs = counted(merged.runs.len() as u64, "run");
    Some(match &merged.machines[..] {
        [only] if merged.runs.iter().all(|run| run.shard.is_some()) => {
            format!("{runs} on {}", hosts(&only.hosts))
        }
        [_] => runs,
        all => format!("{runs} on {} machines that differ", all.len()),
    })
}

/// One line, or one for each machine.
pub fn as_written(summary: &Summary) -> Vec<String> {
    let rates: Vec<_> = match apart(summary) {
        [] => vec![(&summary.as_written, String::new())],
        all => all.iter().map(|it| (&it.as_written, format!("   on {}", hosts(&it.hosts)))).collect(),
    };
    let rates = rates.into_iter().filter(|(rate, _)| rate.trials > 0);
    rates.map(|(rate, place)| format!("{} failed   {}{place}", rate.tally(), interval(rate))).collect()
}

/// Such as "b from a in glibc: 2.28, not 2.36".
pub fn differences(summary: &Summary) -> Vec<String> {
    let Some((first, others)) = apart(summary).split_first() else { return Vec::new() };
    let line = |other: &Machine| {
        let what = first_few(&other.differences, MAX_DIFFERENCES, "; ");
        format!("{} from {} in {what}", hosts(&other.hosts), hosts(&first.hosts))
    };
    others.iter().map(line).collect()
}

/// A verdict, and then a line for each machine.
pub fn spread(finding: &FindingSummary, machines: &[Machine]) -> Vec<String> {
    let Some(spread) = &finding.spread else { return Vec::new() };
    let verdict = match &spread.only_on {
        Some(only) => format!("fails only on {}", hosts(only)),
        None if spread.machines.iter().all(|seen| seen.count > 0) => "fails on every machine".into(),
        None => "not seen on every machine, which may be chance".into(),
    };
    let line = |(machine, seen): (&Machine, &Sighting)| {
        let part = |tally: Tally, what| (tally.trials > 0).then(|| format!(", {tally} {what}"));
        let parts = [part(seen.as_written, "as written"), part(seen.varied, "varied starts")];
        let parts: String = parts.into_iter().flatten().collect();
        format!("{}: {}{parts}", hosts(&machine.hosts), counted(seen.count, "failure"))
    };
    [verdict].into_iter().chain(machines.iter().zip(&spread.machines).map(line)).collect()
}
