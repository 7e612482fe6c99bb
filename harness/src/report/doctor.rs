//! What this machine allows, on a terminal.

use super::printable;
use crate::commands::{Check, Checkup};
use anstyle::{AnsiColor, Style};

const YES: Style = AnsiColor::Green.on_default().bold();
const NO: Style = AnsiColor::Yellow.on_default().bold();

pub fn text(checkup: &Checkup) -> String {
    let verdict = match checkup.checks.iter().filter(|check| !check.available).count() {
        0 => "Everything is available.",
        _ => "stressrun works here, without what is marked as lost.",
    };
    checkup.checks.iter().map(check).chain([format!("\n{verdict}\n")]).collect()
}

fn check(Check { name, available, detail, needed_for, enable, docker }: &Check) -> String {
    let detail = printable(detail);
    if *available {
        let place = if detail.is_empty() { detail } else { format!(" ({detail})") };
        return format!("{YES}yes{YES:#}  {name:<19} for {needed_for}{place}\n");
    }
    let advice = [("lost", needed_for), ("to enable", enable), ("in Docker", docker)];
    let advice: String = advice.iter().map(|(label, text)| format!("       {label:<10} {text}\n")).collect();
    format!("{NO}no{NO:#}   {name:<19} {detail}\n{advice}")
}
