//! The ways into this crate's parsers, for the targets in fuzz/. Each must bear any bytes.

use crate::exec::{End, Outcome, Output};
use crate::minimize::Listing;
use crate::plan::{Domain, Knowledge, Plan, Rng};
use crate::results::summary::Summary;
use crate::store::case::CaseFile;
use crate::store::fingerprint::FingerprintFile;
use crate::store::history::PastTrial;
use crate::store::{HuntFile, SavedRun};
use crate::target::uv::header::{self, Header};
use crate::target::{Program, Rules, Script, Step, StepKind, Target};
use crate::triage::{Triage, Verdict, is_clash};
use crate::{cli, diagnose, exec, fingerprint, report};
use rand::SeedableRng;

fn script() -> Target {
    let step = |(source, line): (&str, u32)| {
        let kind = if source.starts_with("import") { StepKind::Import } else { StepKind::Statement };
        Step { line, source: source.into(), kind, ..Step::default() }
    };
    let steps =
        [("import a", 1), ("import b", 2), ("def f():\n    import c\n    a.g()", 3), ("f()", 6)].map(step);
    let program = Program::Script(Script { path: "app.py".into(), ..Script::default() });
    Target {
        program,
        steps: steps.into(),
        folder: "/absent".into(),
        rules: Rules::default(),
        obstacle: None,
        replaces_new: false,
        notes: Vec::new(),
    }
}

/// What a target, its loader, the agent and the kernel write.
pub fn output(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let mut triage = Triage::default();
    for end in [End::Exit(1), End::Exit(101), End::Signal(libc::SIGABRT)] {
        let output = Output { stderr: text.to_string(), ..Output::default() };
        let verdict =
            triage.judge(&script(), &Plan::default(), &mut Outcome { end, output, ..Outcome::default() });
        let Verdict::Fail(failure) = verdict else { panic!("{end:?} is a failure, whatever was printed") };
        failure.last_words.as_deref().map(is_clash);
    }
    assert!(!report::printable(&text).contains(['\x1b', '\r']));
    exec::fuzz_text(&text);
    diagnose::fuzz_loader_log(&text);
    fingerprint::fuzz_manifest(data);
}

/// ELF files with their tables, symbols' names, a stack, and CPython's structures.
pub fn binary(data: &[u8]) {
    exec::fuzz_bytes(data);
}

/// Stored files, a script's header, the values of flags, and bytes as a plan.
pub fn files(data: &[u8]) {
    let (text, target) = (String::from_utf8_lossy(data), script());
    let (known, (choices, can)) =
        (Knowledge { concurrent: true, ..Knowledge::default() }, Default::default());
    let domain = Domain::new(&target, &choices, &can, &known);
    assert_eq!(Plan::from_bytes(data, &domain).validate(&target.steps), Ok(()));
    if let Ok(case) = toml::from_str::<CaseFile>(&text) {
        let again: CaseFile = toml::from_str(&toml::to_string(&case).unwrap()).unwrap();
        assert_eq!((&again.plan, again.expect, &again.target), (&case.plan, case.expect, &case.target));
        use_plan(&case.plan, &target, &domain);
    }
    if let Ok(summary) = serde_json::from_str::<Summary>(&text) {
        report::text::summary(&summary);
        report::markdown::run(&summary);
        report::html::page(&summary, &[]);
    }
    if let Ok(run) = serde_json::from_str::<SavedRun>(&text) {
        let witnesses =
            run.findings.iter().inspect(|finding| drop(finding.id())).flat_map(|finding| &finding.witnesses);
        witnesses.flat_map(|witness| witness.plans()).for_each(|plan| use_plan(&plan, &target, &domain));
    }
    if let Ok(file) = serde_json::from_str::<FingerprintFile>(&text) {
        report::fingerprint::text(&file);
    }
    if let Ok(line) = serde_json::from_str::<PastTrial>(&text) {
        use_plan(&line.into_trial(&Default::default()).request.plan, &target, &domain);
    }
    _ = serde_json::from_str::<HuntFile>(&text);
    _ = Header::parse(&Header::text(data));
    header::requirements(&text).iter().for_each(|requirement| drop(header::package(requirement)));
    _ = text.parse::<crate::results::shard::Slot>();
    cli::fuzz_values(&text);
}

/// What is done with a plan once it has been read and found valid.
fn use_plan(plan: &Plan, target: &Target, domain: &Domain) {
    if plan.validate(&target.steps).is_ok() {
        let rng = &mut Rng::seed_from_u64(0);
        plan.conditions(domain);
        plan.timing.budget_micros();
        Listing::new(target, plan).text();
        for _ in 0..4 {
            assert_eq!(
                plan.recast(&Default::default(), domain, rng).nudged(domain, rng).validate(&target.steps),
                Ok(())
            );
        }
        plan.factors().iter().for_each(|factor| drop(factor.definition().simpler(plan)));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn every_seed_passes() {
        let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpora/seeds");
        for (name, parse) in
            [("output", super::output as fn(&[u8])), ("binary", super::binary), ("files", super::files)]
        {
            let files = fs::read_dir(seeds.join(name)).unwrap();
            assert!(files.map(|file| parse(&fs::read(file.unwrap().path()).unwrap())).count() > 0);
        }
    }
}
