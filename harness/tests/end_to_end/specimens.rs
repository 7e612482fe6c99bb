//! Every specimen in targets/ gets its expected answer, and no correct program gets a finding.
//!
//! A hunt ends at its first failure and may take minutes, over a hundred times what it needs, so a
//! busy machine does not fail these tests.

use crate::support::{Specimen, Twin, items, number, text};
use serde_json::Value;

const UNTIL_FOUND: &str = "--time 4m --max-failures 1";

/// Hunts until the bug shows, and returns the finding.
fn found(name: &str, specimen: &Specimen, flags: &str) -> Value {
    println!("hunting {name}");
    let finding = specimen.hunt(&format!("{UNTIL_FOUND} {flags}")).exits(1).json()["findings"][0].clone();
    assert!(specimen.list("kinds").unwrap().contains(&text(&finding["kind"])), "{name}: {finding:#}");
    finding
}

fn assert_replays(name: &str, specimen: &Specimen, finding: &Value) {
    // At the lowest rate among the specimens, one in ten, all would pass once in a billion.
    let runs = if number(&finding["minimal"]["failures"]) == number(&finding["minimal"]["trials"]) {
        "20"
    } else {
        "200"
    };
    let replay =
        specimen.sandbox.stressrun(&["replay", text(&finding["minimal"]["case"]), "--json", "-n", runs]);
    assert!(number(&replay.exits(1).json()["matching"]) > 0, "{name}");
}

fn functions(frames: &Value) -> String {
    items(frames).iter().map(|frame| text(&frame["function"])).collect::<Vec<_>>().join(" < ")
}

#[test]
fn basic_bugs_are_found() {
    for name in Specimen::names("basic") {
        found(&name, &Specimen::new(&name, Twin::Buggy), "--no-shrink");
    }
}

#[test]
fn bugs_of_each_factor_shrink_to_what_they_need() {
    for name in ["unique_symbol_load", "env_dependent", "check_then_act"] {
        let specimen = Specimen::new(name, Twin::Buggy);
        let finding = found(name, &specimen, "");
        let needs: Vec<_> = items(&finding["minimal"]["needs"]).iter().map(text).collect();
        let expected = specimen.list("needs").unwrap_or_default();
        assert!(expected.iter().all(|factor| needs.contains(factor)), "{name}: {finding:#}");
        if let Some(most) = specimen.expected.get("statements").and_then(toml::Value::as_integer) {
            let statements = text(&finding["minimal"]["repro"])
                .lines()
                .filter(|line| line.starts_with(char::is_alphabetic));
            assert!(statements.count() as i64 <= most, "{name}: {finding:#}");
        }
        assert_replays(name, &specimen, &finding);
    }
}

#[test]
fn heap_bugs_name_the_guilty_function_and_where_the_block_was_freed() {
    assert_heap_is_traced(["stale_write", "underrun", "dangling_view"].map(String::from).into());
}

#[test]
fn a_wrong_value_is_traced_to_a_freed_block_that_the_allocator_spoils_too() {
    assert_heap_is_traced(vec!["borrowed_reference".into()]);
}

#[test]
#[ignore = "takes minutes"]
fn every_heap_bug_does() {
    assert_heap_is_traced(Specimen::names("heap"));
}

fn assert_heap_is_traced(names: Vec<String>) {
    for name in names {
        let specimen = Specimen::new(&name, Twin::Buggy);
        let finding = found(&name, &specimen, "");
        let access = functions(&finding["heap"]["access"]) + &functions(&finding["frames"]);
        for (key, stack) in [("guilty", access), ("freed_in", functions(&finding["heap"]["freed"]))] {
            let expected = specimen.expected.get(key).and_then(toml::Value::as_str).unwrap_or_default();
            assert!(stack.contains(expected), "{name} lacks {key} = {expected}: {finding:#}");
        }
        assert_replays(&name, &specimen, &finding);
    }
}

/// Every third, for a test whose whole sweep is a nightly one.
fn some_of(groups: &[&str]) -> impl Iterator<Item = String> {
    groups.iter().flat_map(|group| Specimen::names(group)).step_by(3)
}

#[test]
fn heap_bugs_and_races_are_found() {
    for name in some_of(&["heap", "race"]) {
        found(&name, &Specimen::new(&name, Twin::Buggy), "--no-shrink");
    }
}

#[test]
fn a_deadlock_is_recognized_before_its_timeout_with_every_stack() {
    let finding = found("lock_order", &Specimen::new("lock_order", Twin::Buggy), "--no-shrink --timeout 1h");
    assert_eq!(finding["title"], "deadlock");
    let waiting = items(&finding["threads"]).iter().filter(|thread| thread["waits_for"].is_number());
    assert_eq!(waiting.filter(|thread| !items(&thread["frames"]).is_empty()).count(), 2, "{finding:#}");
}

#[test]
fn two_bugs_are_two_findings() {
    let summary =
        Specimen::new("two_bugs", Twin::Buggy).hunt("--iters 3000 --shrink-time 2s").exits(1).json();
    assert_eq!(items(&summary["findings"]).len(), 2, "{summary:#}");
}

/// Several jobs, since some of these mostly sleep.
fn assert_passes(name: &str, limits: &str) {
    println!("hunting {name}");
    let specimen = Specimen::new(name, Twin::Fixed);
    let mut ran = specimen.hunt(&format!("{limits} --jobs 4"));
    if ran.stderr.contains("no trial ended in time") {
        ran = specimen.hunt("--iters 12 --jobs 4");
    }
    assert!(number(&ran.exits(0).json()["trials"]) > 0);
}

#[test]
fn fixed_twins_pass() {
    some_of(&["basic", "heap", "race", "cause"]).for_each(|name| assert_passes(&name, "--iters 24"));
}

#[test]
#[ignore = "takes minutes"]
fn every_fixed_twin_passes() {
    let names = ["basic", "heap", "race", "cause", "variation"].into_iter().flat_map(Specimen::names);
    names.for_each(|name| assert_passes(&name, "--iters 200"));
}

/// Forks begin only where there is room beyond the hundred fresh starts.
const WITH_FORKS: &str = "--iters 130 --time 2s";

#[test]
fn correct_programs_that_are_hostile_to_stress_pass() {
    some_of(&["correct"]).for_each(|name| assert_passes(&name, WITH_FORKS));
}

#[test]
#[ignore = "takes a minute"]
fn every_correct_program_passes() {
    Specimen::names("correct").iter().for_each(|name| assert_passes(name, WITH_FORKS));
}
