//! The page's figures. Each is a table, so that its numbers can be read, copied and spoken.

use crate::report::facts;
use crate::report::format::{count, counted, percent};
use crate::report::orders::{Cell, Grid};
use crate::results::summary::{Minimal, Rate, StepRuns, Summary};
use maud::{Markup, html};
use std::collections::BTreeSet;

const MAX_ROWS: usize = 200;
const MAX_STAGES: usize = 30;

/// A length for CSS.
fn share(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 })
}

fn bar(part: f64, whole: f64) -> Markup {
    html! { td.plot { div.track { div.bar style={ "width:" (share(part, whole)) } {} } } }
}

/// The least of 100%, 50%, 20%, 10%, 5% and so on that holds `high`.
fn axis_end(high: f64) -> f64 {
    let ends = (0..8).flat_map(|power| [1.0, 0.5, 0.2].map(|end| end / 10_f64.powi(power)));
    ends.take_while(|&end| end >= high).last().unwrap_or(1.0)
}

/// A dot for each rate, on a bar for its interval.
pub fn rates(rows: &[(String, Rate)]) -> Markup {
    let end = axis_end(rows.iter().map(|(_, rate)| rate.ci95[1]).fold(0.0, f64::max));
    let methods: BTreeSet<_> = rows.iter().map(|(_, rate)| rate.method.as_str()).collect();
    html! {
        table.rates {
            caption { "Intervals: " (methods.into_iter().collect::<Vec<_>>().join("; ")) }
            thead {
                tr {
                    td {}
                    th.number { "Failed" }
                    th.plot { div.axis { span { "0%" } span { (percent(end, f64::round).replace(".0%", "%")) } } }
                    th.number { "95% interval" }
                }
            }
            tbody {
                @for (label, rate) in rows.iter().take(MAX_ROWS) {
                    @let [low, high] = rate.ci95;
                    tr {
                        th scope="row" { (label) }
                        td.number { (rate.tally()) }
                        td.plot {
                            div.track {
                                div.interval style={ "left:" (share(low, end)) ";width:" (share(high - low, end)) } {}
                                div.dot style={ "left:" (share(rate.tally().rate(), end)) } {}
                            }
                        }
                        td.number { (percent(low, f64::floor)) " to " (percent(high, f64::ceil)) }
                    }
                }
            }
        }
    }
}

fn label(step: &StepRuns, most: usize) -> String {
    let first = step.source.lines().next().unwrap_or_default();
    facts::clipped(&if first.len() < step.source.len() { format!("{first} …") } else { first.into() }, most)
}

pub fn grid(grid: &Grid, steps: &[StepRuns]) -> Markup {
    let highest = grid.cells.iter().flatten().map(|cell| cell.tally.rate()).fold(0.0, f64::max);
    let letter = |at: usize| char::from(b'A' + at as u8);
    html! {
        p.quiet {
            "Failures among the randomly varied fresh starts that ran the row before the column. "
            "A frame marks the clearest lead over the opposite order, if that is more than chance."
        }
        div.wide {
            table.grid {
                thead { tr { td.quiet { "row before column" } @for at in 0..grid.steps.len() { th { (letter(at)) } } } }
                @for (at, (&step, cells)) in grid.steps.iter().zip(&grid.cells).enumerate() {
                    tr {
                        th scope="row" { (letter(at)) " " code { (label(&steps[step], 36)) } }
                        @for Cell { tally, stands_out } in cells {
                            @if tally.trials == 0 { td.quiet title="never run both ways" { "·" } }
                            @else {
                                td.guilty[*stands_out] style={ "--heat:" (share(0.55 * tally.rate(), highest)) } { (tally) }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub fn path(minimal: &Minimal) -> Markup {
    let stages = &minimal.path;
    let longest = stages.iter().map(|stage| stage.lines).max().unwrap_or(0);
    let is_shown = |at: usize| at == 0 || at + MAX_STAGES >= stages.len();
    html! {
        table.path {
            caption { "Each plan was kept because it failed, so these counts flatter it. The repro's own rate comes from new runs." }
            thead {
                tr {
                    th.number { "Stage" }
                    @if longest > 0 { th colspan="2" { "Size" } }
                    th { "Factors on" }
                    th.number { "Failed" }
                }
            }
            @for (at, stage) in stages.iter().enumerate().filter(|&(at, _)| is_shown(at)) {
                @let factors: Vec<_> = stage.factors.iter().map(|factor| factor.name()).collect();
                tr {
                    td.number { (at + 1) }
                    @if longest > 0 {
                        td.number { (counted(stage.lines as u64, "line")) }
                        (bar(stage.lines as f64, longest as f64))
                    }
                    td { @if factors.is_empty() { span.quiet { "none" } } @else { (factors.join(", ")) } }
                    td.number { (stage.tally) }
                }
            }
        }
    }
}

pub fn steps(summary: &Summary) -> Markup {
    let runs = || summary.steps.iter().map(|step| step.runs);
    let most = runs().chain([summary.shutdown_runs]).max().unwrap_or(0) as f64;
    html! {
        table.steps {
            thead { tr { th.number { "Line" } th { "Step" } th.number { "Runs" } td {} } }
            @for step in summary.steps.iter().take(MAX_ROWS) {
                tr {
                    td.number.quiet { (step.line) }
                    td { code { (label(step, 72)) } }
                    td.number { (count(step.runs)) }
                    (bar(step.runs as f64, most))
                }
            }
            @if let Some(least) = runs().skip(MAX_ROWS).min() {
                tr {
                    td {}
                    td { "the least of " (counted((summary.steps.len() - MAX_ROWS) as u64, "more step")) }
                    td.number { (count(least)) }
                    (bar(least as f64, most))
                }
            }
            tr {
                td {}
                td { "shutdown" }
                td.number { (count(summary.shutdown_runs)) }
                (bar(summary.shutdown_runs as f64, most))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_axis_ends_at_the_next_round_figure() {
        assert_eq!([1.0, 0.51, 0.3, 0.11, 0.0377].map(super::axis_end), [1.0, 1.0, 0.5, 0.2, 0.05]);
    }
}
