//! `stressrun check` on real programs.

use crate::support::{self, BINARY, Ran, Sandbox, Specimen, Twin, items, number, text};
use serde_json::Value;
use std::fs;

fn command_case(keys: &str, script: &str) -> String {
    format!("format = 1\n{keys}\n[target]\ncommand = ['sh', '-c', '''{script}''']\n")
}

fn check(sandbox: &Sandbox, args: &[&str]) -> Ran {
    sandbox.stressrun(&[&["check", "--json", "--seed", "7"], args].concat())
}

fn statuses(suite: &Value) -> Vec<&str> {
    items(&suite["cases"]).iter().map(|case| text(&case["status"])).collect()
}

/// Hunts, and moves the case to `tests/cases/bug` as a user would commit it.
fn commit_case(sandbox: &Sandbox, target: &[&str]) {
    let summary = sandbox.hunt("--time 4m --max-failures 1 --shrink-time 20s", target).exits(1).json();
    let (saved, kept) =
        (text(&summary["findings"][0]["minimal"]["case"]), sandbox.path().join("tests/cases/bug"));
    fs::create_dir_all(kept.parent().unwrap()).unwrap();
    fs::rename(sandbox.path().join(saved), &kept).unwrap();
    fs::remove_file(kept.join("local.toml")).unwrap();
    let stored = fs::read_to_string(kept.join("case.toml")).unwrap();
    assert!(!stored.contains(sandbox.path().to_str().unwrap()), "{stored}");
}

#[test]
fn a_saved_case_fails_until_the_bug_is_fixed() {
    for name in ["stale_read", "hash_seed"] {
        let buggy = Specimen::new(name, Twin::Buggy);
        commit_case(&buggy.sandbox, &buggy.list("args").unwrap());
        check(&buggy.sandbox, &["tests", "--miss", "1e-9"]).exits(1);

        let fixed = Specimen::new(name, Twin::Fixed);
        buggy.sandbox.program("cp", &["-a", fixed.sandbox.path().join(".").to_str().unwrap(), "."]).exits(0);
        let suite = check(&buggy.sandbox, &["tests", "-n", "30"]).exits(0).json();
        let stages: Vec<_> =
            items(&suite["cases"][0]["stages"]).iter().map(|one| text(&one["stage"])).collect();
        assert_eq!((stages.first(), stages.last()), (Some(&"replay"), Some(&"hunt")), "{name}");
    }
}

#[test]
fn a_race_is_found_again_after_its_sites_have_moved() {
    let specimen = Specimen::new("check_then_act", Twin::Buggy);
    commit_case(&specimen.sandbox, &["--", "./main"]);
    let targets = support::repository().join("targets");
    let source = targets.join("check_then_act/main.c");
    let flags = ["-O0", "-pthread", "-o", "main", "-I", targets.to_str().unwrap(), source.to_str().unwrap()];
    specimen.sandbox.program("cc", &flags).exits(0);
    check(&specimen.sandbox, &["tests", "-n", "1M", "--time", "4m"]).exits(1);
}

#[test]
fn a_fix_to_a_bundled_module_is_seen_and_so_is_its_return() {
    let (buggy, fixed) = ("import os\ndef work():\n    os.abort()\n", "from extra import work\n");
    let sandbox = Sandbox::new().with("app.py", "import helper\nhelper.work()\n").with("helper.py", buggy);
    commit_case(&sandbox, &["app.py"]);
    assert_eq!(sandbox.read("tests/cases/bug/helper.py"), buggy);
    let sandbox = sandbox.with("helper.py", fixed).with("extra.py", "def work():\n    pass\n");
    check(&sandbox, &["tests", "-n", "10"]).exits(0);
    check(&sandbox.with("extra.py", buggy), &["tests"]).exits(1);
}

#[test]
fn each_expectation_gets_its_verdict() {
    let crash = "kill -SEGV $$";
    let sandbox = Sandbox::new()
        .with("a.toml", command_case("", "true"))
        .with("b/case.toml", command_case("", crash))
        .with("c.toml", command_case("expect = 'fail'", crash))
        .with("d.toml", command_case("expect = 'fail'", "true"))
        .with(
            "e.toml",
            command_case("expect = 'fail'\nfailure = { kind = 'crash', ending = 'SIGSEGV' }", "exit 3"),
        )
        .with("f.toml", command_case("skip = 'needs a GPU'", crash))
        .with("g.toml", "format = 1\n[target]\ncommand = ['./absent']\n")
        .with("h.toml", "format = 1\noptional = true\n[target]\ncommand = ['./absent']\n")
        .with("i.toml", "format = 1\noptional = true\n[target]\ncomand = ['true']\n")
        .with("pyproject.toml", "[project]\nname = 'no case'\n");
    let suite = check(&sandbox, &[".", "a.toml", "-n", "20"]).exits(1).json();
    let expected =
        ["passed", "failed", "known_bug", "failed", "failed", "skipped", "error", "skipped", "error"];
    assert_eq!(statuses(&suite), expected, "{suite:#}");
    check(&sandbox, &["a.toml", "g.toml", "-n", "5"]).exits(2);
}

#[test]
fn a_rate_is_held_against_what_is_tolerated() {
    let case = |rate| format!("format = 1\nexpect = '{rate}'\ntime = 600\n[target]\ncommand = ['./main']\n");
    let sandbox =
        Specimen::new("coin", Twin::Buggy).sandbox.with("a.toml", case("40%")).with("b.toml", case("2%"));
    assert_eq!(statuses(&check(&sandbox, &[".", "--miss", "1e-7"]).exits(1).json()), ["passed", "failed"]);
}

#[test]
fn the_replays_follow_from_the_recorded_rate() {
    // 10 of 100 has a lower bound of 4.9%, and 0.951^138 is the first power below 0.1%.
    let case = command_case("measured = { trials = 100, failures = 10 }", "true");
    let suite = check(&Sandbox::new().with("case.toml", case), &[".", "-n", "1"]).exits(0).json();
    assert_eq!(number(&suite["cases"][0]["stages"][0]["trials"]), 138);
}

#[test]
fn copies_that_collide_are_no_failure() {
    let case = "format = 1\n[target]\nscript = 'repro.py'\n";
    let sandbox = Specimen::new("fixed_port", Twin::Fixed).sandbox.with("case.toml", case);
    check(&sandbox, &[".", "-n", "10", "--jobs", "3", "--no-network"]).exits(0);
}

#[test]
fn an_empty_suite_fails() {
    let ran = Sandbox::new().with("cases/notes.txt", "").stressrun(&["check", "cases"]).exits(2);
    assert!(ran.stderr.contains("no case is here"), "{}", ran.stderr);
}

#[test]
fn hostile_output_stays_text_in_junit_and_annotations() {
    let script = r"printf '::error::x <&]]> 100%% \033[2J \357\277\277\n' >&2; exit 3";
    let sandbox = Sandbox::new()
        .with("a,b/case.toml", command_case("", script))
        .with("c.toml", command_case("skip = '<'", ""));
    let mut command = sandbox.command(BINARY, &["check", ".", "--junit", "out/junit.xml"]);
    command.env("GITHUB_ACTIONS", "true").env("GITHUB_WORKSPACE", sandbox.path());
    let stdout = Ran::from(command.output().unwrap()).exits(1).stdout;
    let token = stdout.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    let (report, annotations) = stdout.split_once(&format!("\n::{token}::\n")).unwrap();
    assert!(report.ends_with("0 passed, 1 failed, 1 skipped") && !stdout.contains('\x1b'), "{stdout}");
    assert!(
        annotations.starts_with("::error file=a%2Cb/case.toml,") && annotations.contains("100%25"),
        "{stdout}"
    );
    assert_eq!(annotations.lines().count(), 1);

    let read = "import xml.etree.ElementTree as E; s = E.parse('out/junit.xml').find('testsuite'); \
                print(s.get('tests'), s.get('failures'), s.find('*/failure').text)";
    let read = sandbox.program("python3", &["-c", read]).exits(0).stdout;
    assert!(read.starts_with("2 1 ") && read.contains("<&]]>"), "{read}");
}
