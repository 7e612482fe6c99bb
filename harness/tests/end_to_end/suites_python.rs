//! pytest and unittest suites: the flaky test is named, with the tests that break it.

use crate::support::{Sandbox, items, number, text};
use serde_json::Value;

const PYTEST: [&str; 3] = ["-m", "pytest", "-q"];

fn healthy(prefix: &str) -> String {
    (0..8).map(|number| format!("def test_{prefix}{number}():\n    pass\n")).collect()
}

/// Two test files, each with healthy tests after its own, that share the module `app`.
fn project(first: &str, second: &str) -> Sandbox {
    let file = |own: &str, prefix| format!("import os, pytest, app\n{own}\n{}", healthy(prefix));
    Sandbox::new()
        .with("app.py", "seen = []\n")
        .with("tests/test_a.py", file(first, "a"))
        .with("tests/test_b.py", file(second, "b"))
}

fn only_finding(summary: &Value) -> &Value {
    let [finding] = items(&summary["findings"]) else { panic!("{summary:#}") };
    finding
}

fn tests(finding: &Value) -> Vec<&str> {
    items(&finding["minimal"]["tests"])
        .iter()
        .filter_map(|name| text(name).rsplit([':', '.']).next())
        .collect()
}

#[test]
fn two_polluters_that_are_needed_together_are_named_and_the_case_guards_the_fix() {
    let polluters =
        "def test_one():\n    app.seen.append(1)\ndef test_two():\n    os.environ['MODE'] = 'x'\n";
    let sandbox =
        project("def test_victim():\n    assert not (app.seen and 'MODE' in os.environ)\n", polluters);
    let summary = sandbox.hunt("--max-failures 1 --junit report.xml", &PYTEST).exits(1).json();
    let finding = only_finding(&summary);
    assert_eq!(
        (text(&finding["test"]), &finding["in_your_order"]),
        ("tests/test_a.py::test_victim", &false.into())
    );
    let mut names = tests(finding);
    names[..2].sort_unstable();
    assert_eq!(names, ["test_one", "test_two", "test_victim"]);
    let cause = &finding["causes"][0];
    assert_eq!((text(&cause["kind"]), &cause["confirmed"]), ("test-order", &true.into()));
    let evidence = cause["evidence"].to_string();
    assert!(evidence.contains("variable MODE") && evidence.contains("`app.seen`"), "{evidence}");
    assert_eq!(sandbox.read("report.xml").matches("<testcase").count(), 19);
    assert!(!sandbox.path().join(".pytest_cache/v/cache/lastfailed").exists());

    let (command, case) = (text(&finding["minimal"]["repro"]), text(&finding["minimal"]["case"]));
    assert!(sandbox.program("sh", &["-c", command]).exits(1).stdout.contains("1 failed, 2 passed"));
    sandbox.stressrun(&["check", case]).exits(1);
    let fixed = sandbox.read("tests/test_b.py").replace("app.seen.append(1)", "pass");
    sandbox.with("tests/test_b.py", fixed).stressrun(&["check", "-n", "4", case]).exits(0);
}

#[test]
#[ignore = "takes half a minute"]
fn a_polluter_that_depends_on_the_hash_seed_is_named() {
    let polluter = "def test_fills():\n    app.seen.extend([1] if hash('key') % 2 else [])\n";
    let sandbox = project("def test_victim():\n    assert not app.seen\n", polluter);
    let ran = sandbox.hunt("--max-failures 1 --vary order,hash", &PYTEST).exits(1);
    let summary = ran.json();
    let finding = only_finding(&summary);
    assert_eq!(tests(finding), ["test_fills", "test_victim"]);
    assert_eq!(text(&finding["causes"][0]["kind"]), "test-order", "{finding:#}");
}

#[test]
#[ignore = "takes a minute"]
fn a_broken_test_is_named_once_and_the_hunt_goes_on_to_one_that_relies_on_another() {
    let first = "def test_broken():\n    app.is_set_up = True\n    assert 0\ndef test_prepares():\n    app.seen.append(1)\n";
    let sandbox = project(first, "def test_relies():\n    assert app.seen\n");
    let summary = sandbox.hunt("--vary order -n 14", &PYTEST).exits(1).json();
    let [relies, broken] = items(&summary["findings"]) else { panic!("{summary:#}") };
    assert_eq!((text(&broken["test"]), &broken["broken"]), ("tests/test_a.py::test_broken", &true.into()));
    assert_eq!((tests(relies), number(&summary["as_written"]["failures"])), (vec!["test_relies"], 0));
    assert!(
        text(&relies["causes"][0]["summary"])
            .ends_with("unless it runs after `tests/test_a.py::test_prepares`"),
        "{relies:#}"
    );
}

#[test]
fn an_order_that_the_suite_asks_for_is_kept() {
    let first = "@pytest.mark.order(1)\ndef test_prepares():\n    app.seen.append(1)\n";
    let sandbox = project(first, "def test_relies():\n    assert app.seen\n");
    let summary = sandbox.hunt("--vary order -n 12", &PYTEST).exits(0).json();
    assert!(items(&summary["steps"]).iter().all(|test| number(&test["runs"]) >= 6), "{summary:#}");
}

#[test]
fn a_crash_in_unittest_is_given_to_its_test_and_its_polluter() {
    let source = "import ctypes, unittest\nADDRESS = [id(1)]\nclass Reads(unittest.TestCase):\n    def test_reads(self):\n        \
                  ctypes.string_at(ADDRESS[0], 1)\n    def test_sums(self):\n        pass\nclass Spoils(unittest.TestCase):\n    \
                  def test_spoils(self):\n        ADDRESS[0] = 8\n";
    let sandbox = Sandbox::new().with("test_app.py", source);
    let summary =
        sandbox.hunt("--max-failures 1 --vary order", &["--", "python3", "-m", "unittest"]).exits(1).json();
    let finding = only_finding(&summary);
    assert_eq!((text(&finding["signal"]), tests(finding)), ("SIGSEGV", vec!["test_spoils", "test_reads"]));
    assert_eq!(
        sandbox.program("sh", &[&format!("{}/repro.sh", text(&finding["minimal"]["case"]))]).code,
        None
    );
}

#[test]
fn a_healthy_suite_may_spawn_use_its_streams_and_rewrite_its_reports() {
    let tests = "import multiprocessing, subprocess, sys\ndef test_spawns():\n    \
                 child = multiprocessing.get_context('spawn').Process(target=os.getpid)\n    child.start()\n    child.join()\n    \
                 assert child.exitcode == 0\ndef test_streams():\n    subprocess.run('true', stdout=sys.stdout, stderr=sys.stderr)\n\
                 def test_offline():\n    raise ConnectionError\n";
    let conftest = "import pytest\n@pytest.hookimpl(hookwrapper=True, tryfirst=True)\ndef pytest_runtest_makereport(call):\n    \
                    report = (yield).get_result()\n    if call.excinfo and call.excinfo.type is ConnectionError:\n        \
                    report.outcome, report.longrepr = 'skipped', ('', 0, 'offline')\n";
    let summary = project(tests, "")
        .with("tests/conftest.py", conftest)
        .hunt("-n 2 --vary none", &PYTEST)
        .exits(0)
        .json();
    assert!(items(&summary["artefacts"]).is_empty(), "{summary:#}");
}

#[test]
fn a_test_with_a_random_name_is_run_and_its_last_words_are_kept() {
    let test = "@pytest.mark.parametrize('word', [os.urandom(4).hex()])\ndef test_dies(word):\n    \
                os.write(2, b'FATAL: no way')\n    os.abort()\n";
    let summary = project(test, "").hunt("-n 2 --vary none --no-shrink", &PYTEST).exits(1).json();
    let finding = only_finding(&summary);
    assert!(
        text(&finding["test"]).contains("test_dies[") && finding["last_words"] == "FATAL: no way",
        "{finding:#}"
    );
}

#[test]
fn a_suite_that_cannot_be_collected_is_run_as_a_whole() {
    let summary =
        project("raise ValueError", "").hunt("-n 2 --no-shrink --vary none", &PYTEST).exits(1).json();
    assert!(
        only_finding(&summary)["test"].is_null() && text(&summary["notes"][0]).contains("as a whole"),
        "{summary:#}"
    );
}
