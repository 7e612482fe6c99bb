//! `--shard` and `merge`.

use crate::support::{BINARY, Sandbox, Specimen, Twin, items, number, text};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs;

fn shard(sandbox: &Sandbox, slot: &str, flags: &str, target: &[&str]) -> Value {
    let out = format!("shards/{}", &slot[..1]);
    sandbox.hunt(&format!("--shard {slot} --out {out} {flags}"), target).json()
}

fn merge(sandbox: &Sandbox, runs: &[&str], code: i32) -> Value {
    _ = fs::remove_dir_all(sandbox.path().join("merged"));
    sandbox.stressrun(&[&["merge", "--json", "--out", "merged"], runs].concat()).exits(code).json()
}

fn sum<'a>(values: impl IntoIterator<Item = &'a Value>, pointer: &str) -> u64 {
    values.into_iter().map(|value| number(value.pointer(pointer).unwrap())).sum()
}

#[test]
fn four_shards_merge_to_the_trials_asked_for_and_two_bugs_to_two_findings() {
    let sandbox = Specimen::new("two_bugs", Twin::Buggy).sandbox;
    // The rarer bug takes 4% of runs, so all 602 miss it with a chance of 1 in 10^10.
    let flags = "--iters 602 --shrink-time 2s";
    let shards = ["1/4", "2/4", "3/4", "4/4"].map(|slot| shard(&sandbox, slot, flags, &["--", "./main"]));
    assert_eq!(shards.each_ref().map(|shard| number(&shard["trials"])), [151, 151, 150, 150]);

    let merged = merge(&sandbox, &["shards"], 1);
    assert_eq!(number(&merged["trials"]), 602);
    assert_eq!(number(&merged["as_written"]["failures"]), sum(&shards, "/as_written/failures"));
    assert_eq!(merged["as_written"]["method"], "Clopper-Pearson");
    assert_eq!((&merged["merged"]["missing"], items(&merged["merged"]["machines"]).len()), (&json!([]), 1));
    let findings = items(&merged["findings"]);
    assert_eq!(findings.iter().map(|it| text(&it["signal"])).collect::<Vec<_>>(), ["SIGSEGV", "SIGFPE"]);
    assert_eq!(sum(findings, "/count"), sum(shards.iter().flat_map(|it| items(&it["findings"])), "/count"));
    let rows = sandbox.stressrun(&["report", "merged", "--format", "csv"]).exits(0).stdout;
    assert_eq!(rows.lines().filter(|row| row.split(',').nth(3) == Some("1")).count(), 602);

    fs::remove_dir_all(sandbox.path().join("shards")).unwrap();
    let case = text(&findings[0]["minimal"]["case"]);
    assert!(case.starts_with("merged/cases/"), "{case}");
    sandbox.stressrun(&["replay", case, "--iters", "100"]).exits(1);
    let shrunk = sandbox.stressrun(&["shrink", "merged", "--shrink-time", "1s", "--json"]).exits(1).json();
    assert_eq!(
        (&shrunk["trials"], sum(items(&shrunk["findings"]), "/count")),
        (&json!(602), sum(findings, "/count"))
    );
}

#[test]
fn shards_of_one_seed_draw_different_plans() {
    let sandbox = Sandbox::new();
    let layouts = ["1/2", "2/2"].map(|slot| {
        shard(&sandbox, slot, "--iters 160 --cold --vary layout --jobs 1", &["--", "true"]);
        let log = sandbox.read(format!("shards/{}/trials.jsonl", &slot[..1]));
        let plans = log.lines().map(|line| line.parse::<Value>().unwrap()["plan"].to_string());
        plans.filter(|plan| plan.len() > 40).collect::<BTreeSet<_>>()
    });
    assert!(layouts[0].len() > 3 && layouts[0].is_disjoint(&layouts[1]), "{layouts:?}");
}

#[test]
fn a_repeated_shard_counts_once_and_missing_ones_are_named() {
    let sandbox = Sandbox::new();
    for (slot, out) in [("1/4", "a"), ("3/4", "b"), ("3/4", "retry"), ("4/4", "killed")] {
        sandbox.stressrun(&["--iters", "40", "--shard", slot, "--out", out, "--", "true"]).exits(0);
    }
    fs::remove_file(sandbox.path().join("killed/summary.json")).unwrap();
    let merged = merge(&sandbox, &["a", "b", "retry", "a", "killed"], 0);
    assert_eq!(number(&merged["trials"]), 20);
    assert_eq!(merged["merged"]["repeated"], json!(["a", "retry"]));
    assert_eq!(merged["merged"]["missing"], json!([{"index": 2, "count": 4}, {"index": 4, "count": 4}]));
    let shown = sandbox.stressrun(&["merge", "a", "b", "killed"]).exits(0).stdout;
    assert!(shown.contains("missing shards 2/4, 4/4") && shown.contains("killed never finished"), "{shown}");

    for seed in ["1", "2"] {
        sandbox
            .stressrun(&["--iters", "40", "--shard", "1/4", "--seed", seed, "--out", seed, "--", "true"])
            .exits(0);
    }
    assert_eq!(number(&merge(&sandbox, &["1", "2"], 0)["trials"]), 20, "a chosen seed is another hunt");
}

#[test]
fn rates_stay_apart_where_fingerprints_differ() {
    let sandbox = Sandbox::new();
    let script = r#"[ "$OMP_NUM_THREADS" = 1 ] || kill -SEGV $$"#;
    for (slot, threads, host) in [("1/3", "1", "calm"), ("2/3", "8", "shaky"), ("3/3", "1", "quiet")] {
        let args = ["--iters", "90", "--vary", "none", "--no-shrink", "--shard", slot, "--out", host, "--"];
        let mut command = sandbox.command(BINARY, &args);
        command.args(["sh", "-c", script]).env("OMP_NUM_THREADS", threads).output().unwrap();
        let mut summary: Value = sandbox.read(format!("{host}/summary.json")).parse().unwrap();
        summary["shard"]["host"] = host.into();
        fs::write(sandbox.path().join(host).join("summary.json"), summary.to_string()).unwrap();
    }
    let merged = merge(&sandbox, &["."], 1);
    let machines = items(&merged["merged"]["machines"]).iter();
    let rates =
        machines.map(|it| json!([it["hosts"], it["as_written"]["failures"], it["as_written"]["trials"]]));
    assert_eq!(rates.collect::<Value>(), json!([[["calm", "quiet"], 0, 60], [["shaky"], 30, 30]]));
    assert_eq!(merged["findings"][0]["spread"]["only_on"], json!(["shaky"]));
    let shown = sandbox.stressrun(&["merge", "calm", "shaky", "quiet"]).exits(1).stdout;
    assert!(shown.contains("fails only on shaky") && shown.contains("OMP_NUM_THREADS"), "{shown}");
    assert!(!shown.contains("30/90"), "{shown}");
    for format in ["md", "html"] {
        let report = sandbox.stressrun(&["report", "merged", "--format", format]).exits(0).stdout;
        assert!(report.contains("fails only on shaky") && !report.contains("30/90"), "{report}");
    }
}

#[test]
fn what_one_shard_could_not_settle_and_another_blamed_on_forking_is_no_finding() {
    let sandbox = Sandbox::new();
    let edit = |path: &str, change: &dyn Fn(&mut Value)| {
        let mut value: Value = sandbox.read(path).parse().unwrap();
        change(&mut value);
        fs::write(sandbox.path().join(path), value.to_string()).unwrap();
    };
    let flags = "--iters 4 --vary none --no-shrink";
    let [found, _] =
        ["1/2", "2/2"].map(|slot| shard(&sandbox, slot, flags, &["--", "sh", "-c", "kill -ABRT $$"]));
    let artefact = json!({"id": found["findings"][0]["id"], "title": "SIGABRT", "count": 2, "of": "fork"});
    edit("shards/2/summary.json", &|it| (it["findings"], it["artefacts"]) = (json!([]), json!([artefact])));
    edit("shards/2/run.json", &|it| it["findings"] = json!([]));
    merge(&sandbox, &["shards"], 1);
    edit("shards/1/run.json", &|it| it["findings"][0]["status"] = "unconfirmed".into());
    merge(&sandbox, &["shards"], 1);
    edit("shards/1/run.json", &|it| it["findings"][0]["witnesses"][0]["depth"] = 0.into());
    assert_eq!(merge(&sandbox, &["shards"], 0)["artefacts"][0]["count"], 4);
}

#[test]
fn a_case_from_another_machine_replays_against_this_checkout() {
    let project = |sandbox: Sandbox| {
        sandbox
            .with("app.py", "import os\nimport pkg\nif os.path.isdir(os.path.dirname(__file__) + '/assets'):\n    pkg.run()\n")
            .with("pkg/__init__.py", "import os\ndef run():\n    os.abort()\n")
            .with("assets/empty", "")
    };
    let (there, here) = (project(Sandbox::new()), project(Sandbox::new()));
    shard(&there, "1/1", "--iters 4 --vary none --shrink-time 5s", &["app.py"]);
    // As an archive would, this turns links into copies.
    let download = here.path().join("deep/in/download");
    fs::create_dir_all(&download).unwrap();
    there.program("cp", &["-rL", "shards/1", download.to_str().unwrap()]).exits(0);
    drop(there);
    let merged = merge(&here, &["deep/in"], 1);
    let case = text(&merged["findings"][0]["minimal"]["case"]);
    assert_eq!(here.stressrun(&["replay", case, "--iters", "2", "--json"]).exits(1).json()["matching"], 2);
    assert_eq!(here.program(here.path().join(case).join("repro.sh"), &[]).code, None, "it aborts");
    let here = here.with("pkg/__init__.py", "def run():\n    pass\n");
    here.stressrun(&["replay", case, "--iters", "2"]).exits(0);
}

#[test]
fn what_cannot_be_merged_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    sandbox.hunt("--iters 5 --out a", &["--", "true"]).exits(0);
    sandbox.hunt("--iters 5 --out b", &["--", "true", "other"]).exits(0);
    sandbox.hunt("--iters 5 --out torn", &["--", "true"]).exits(0);
    sandbox.stressrun(&["merge", "a", "--out", "whole"]).exits(0);
    let sandbox = sandbox.with("torn/trials.jsonl", "{\"format\n");
    for (other, cause) in [
        ("b", "different targets"),
        ("nowhere", "not a run"),
        ("whole", "itself a merge"),
        ("torn", "trial 1 is damaged"),
    ] {
        let ran = sandbox.stressrun(&["merge", "a", other, "--out", "out"]).exits(2);
        assert!(ran.stderr.contains(cause) && !sandbox.path().join("out").exists(), "{}", ran.stderr);
    }
    assert!(sandbox.hunt("--iters 3 --shard 4/4", &["--", "true"]).exits(2).stderr.contains("no trial"));
    assert!(sandbox.hunt("--shard 0/4", &["--", "true"]).exits(2).stderr.contains("from 1 to N"));
}
