//! What the first release stored still opens, replays, checks and resumes.
//!
//! `corpora/released/1` holds two runs as that release wrote them, with `@FOLDER@` and `@PYTHON@` for
//! the paths of the machine and without the stamps of its libraries.

use crate::support::{Sandbox, items, number, repository, text};

fn released() -> Sandbox {
    let sandbox = Sandbox::new().with_files_of(&repository().join("corpora/released/1"));
    let python = sandbox.program("python3", &["-c", "import sys; print(sys.executable, end='')"]).stdout;
    let script =
        format!("s|@FOLDER@|{}|g; s|@PYTHON@|{python}|g", sandbox.path().canonicalize().unwrap().display());
    sandbox.program("find", &[".", "-type", "f", "-exec", "sed", "-i", &script, "{}", "+"]).exits(0);
    sandbox
}

#[test]
fn its_cases_replay_and_fail_their_check() {
    let sandbox = released();
    for run in ["script-run", "command-run"] {
        let case = sandbox.path().join(run).join("cases").read_dir().unwrap().next().unwrap().unwrap().path();
        let replay =
            sandbox.stressrun(&["replay", case.to_str().unwrap(), "-n", "5", "--json"]).exits(1).json();
        assert_eq!(replay["matching"], 5, "{replay:#}");
        sandbox.stressrun(&["check", case.to_str().unwrap()]).exits(1);
    }
}

#[test]
fn its_runs_are_reported_merged_and_shrunk_further() {
    let sandbox = released();
    sandbox.stressrun(&["report", "script-run"]).exits(0);
    assert!(sandbox.read("script-run/report.md").contains("KeyError"));
    assert_eq!(
        sandbox.stressrun(&["merge", "command-run", "--out", "merged", "--json"]).exits(1).json()["trials"],
        30
    );
    let summary = sandbox.stressrun(&["shrink", "script-run", "--json"]).exits(1).json();
    let [finding] = items(&summary["findings"]) else { panic!("{summary:#}") };
    assert!(sandbox.path().join(text(&finding["minimal"]["case"])).join("repro.py").exists());
}

#[test]
fn its_hunt_is_resumed_with_its_trials_and_its_finding() {
    let sandbox = released();
    let before: serde_json::Value = serde_json::from_str(&sandbox.read("command-run/summary.json")).unwrap();
    let after =
        sandbox.stressrun(&["--resume", "--out", "command-run", "--iters", "60", "--json"]).exits(1).json();
    let [finding] = items(&after["findings"]) else { panic!("{after:#}") };
    assert_eq!((&after["trials"], &finding["id"]), (&60.into(), &before["findings"][0]["id"]));
    assert!(number(&finding["count"]) > number(&before["findings"][0]["count"]));
}
