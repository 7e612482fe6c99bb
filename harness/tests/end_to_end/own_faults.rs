//! No setting of stressrun's own makes a finding, and no real failure is lost or mislabelled.

use crate::support::{Sandbox, Specimen, Twin, items, text};

#[test]
fn a_setting_under_which_even_an_empty_script_fails_is_given_up() {
    let hook = "import os\nif 'PYTHONHASHSEED' in os.environ:\n    os._exit(9)\n";
    let sandbox = Sandbox::new().with("site/sitecustomize.py", hook).with("app.py", "x = 1\n");
    let mut command =
        sandbox.command(crate::support::BINARY, &["--json", "--seed", "7", "-n", "40", "app.py"]);
    let ran = crate::support::Ran::from(
        command.env("PYTHONPATH", "site").env_remove("PYTHONHASHSEED").output().unwrap(),
    );
    let summary = ran.exits(0).json();
    assert_eq!(summary["artefacts"][0]["of"], "instrument");
    assert!(!items(&summary["varied"]).contains(&"hash".into()), "{summary}");
}

/// CPython 3.8 fails its own debug hooks as a fork shuts down.
#[test]
fn a_python_script_whose_fork_shuts_down_gets_no_finding() {
    let script =
        "import os, sys\nif (pid := os.fork()) == 0:\n    sys.exit(0)\nassert os.waitpid(pid, 0)[1] == 0\n";
    for python in crate::support::interpreters() {
        Sandbox::new()
            .with("app.py", script)
            .hunt("--vary alloc -n 60 --python", &[&python, "app.py"])
            .exits(0);
    }
}

#[test]
#[ignore = "takes half a minute"]
fn a_race_inside_an_installed_package_is_found() {
    let package = "hits = {}\ndef record(key):\n    n = hits.get(key, 0)\n    hits[key] = n + 1\n";
    let script = "import stats, threading\nboth = [threading.Thread(target=stats.record, args='a') for _ in 'ab']\n\
                  for it in both: it.start()\nfor it in both: it.join()\nassert stats.hits['a'] == 2\n";
    let folder = "lib/python3/site-packages";
    let sandbox = Sandbox::new().with(&format!("{folder}/stats/__init__.py"), package).with("app.py", script);
    let flags =
        ["--json", "--seed", "7", "--vary", "timing", "--time", "4m", "--max-failures", "1", "app.py"];
    let ran = sandbox.command(crate::support::BINARY, &flags).env("PYTHONPATH", folder).output().unwrap();
    let minimal = crate::support::Ran::from(ran).exits(1).json()["findings"][0]["minimal"].to_string();
    assert!(minimal.contains("line 4 of site-packages/stats/__init__.py"), "{minimal}");
}

#[test]
fn a_crash_that_needs_a_moved_import_says_so_after_that_import_is_cut() {
    let second =
        "import os, sys\nfirst = 'ma' not in sys.modules\ndef go():\n    if first:\n        os.abort()\n";
    let sandbox = Sandbox::new()
        .with("ma.py", "x = 1\n")
        .with("mb.py", second)
        .with("app.py", "import ma\nimport mb\nmb.go()\n");
    let summary = sandbox.hunt("", &["app.py"]).exits(1).json();
    assert_eq!(summary["findings"][0]["in_your_order"], false, "{summary}");
}

#[test]
fn a_crash_that_only_a_cut_has_is_noted() {
    let script =
        "import ctypes, os\nos.umask(0o71)\nctypes.string_at(0) if os.umask(0) == 0o71 else os.abort()\n";
    let summary = Sandbox::new().with("app.py", script).hunt("", &["app.py"]).exits(1).json();
    assert_eq!(items(&summary["findings"]).len(), 1);
    assert!(
        items(&summary["notes"]).iter().any(|note| text(note).contains("also crashed with SIGABRT")),
        "{summary}"
    );
}

#[test]
fn advice_for_static_tls_has_been_tried() {
    let summary = Specimen::new("static_tls", Twin::Buggy).hunt("").exits(1).json();
    let advice = text(&summary["findings"][0]["causes"][0]["advice"]);
    assert!(advice.contains("passed with GLIBC_TUNABLES=glibc.rtld.optional_static_tls"), "{advice}");
}

#[test]
fn the_hint_after_a_miss_fits_the_target() {
    let sandbox = Sandbox::new().with("app.py", "x = 1\n");
    let hint = |target: &[&str]| text(&sandbox.hunt("-n 10", target).exits(0).json()["hint"]).to_owned();
    let (script, command) = (hint(&["app.py"]), hint(&["--", "true"]));
    assert!(script.contains("--python") && !script.contains("--cpu"), "{script}");
    assert!(command.contains("--cpu") && !command.contains("--python"), "{command}");
}

#[test]
fn a_case_file_is_found_whatever_its_letter_case() {
    let case = "\u{feff}format = 1\r\n[target]\r\ncommand = [\"true\"]\r\n";
    let sandbox = Sandbox::new().with("suite/one/CASE.TOML", case).with("suite/Two.Toml", case);
    let result = sandbox.stressrun(&["check", "--json", "--iters", "3", "suite"]).exits(0).json();
    assert_eq!(items(&result["cases"]).len(), 2, "{result}");
}

#[test]
fn a_run_is_not_resumed_once_a_source_deep_in_a_package_has_changed() {
    let sandbox = Sandbox::new()
        .with("pkg/__init__.py", "from . import deep\n")
        .with("pkg/deep.py", "x = 1\n")
        .with("app.py", "import pkg\n");
    sandbox.hunt("-n 30 --out out", &["app.py"]).exits(0);
    let refused =
        sandbox.with("pkg/deep.py", "x = 22\n").hunt("-n 40 --out out --resume", &["app.py"]).exits(2);
    assert!(refused.stderr.contains("deep.py has changed"), "{}", refused.stderr);
}

#[test]
fn a_writer_that_waits_for_a_copy_of_its_output_to_be_read_is_no_deadlock() {
    let line = "exec 3>&1; python3 -c \"import os; os.fdopen(3, 'wb').write(bytes(30 << 20))\"";
    let summary = Sandbox::new().hunt("-n 4 --vary none", &["--", "sh", "-c", line]).exits(0).json();
    assert!(items(&summary["artefacts"]).is_empty(), "{summary}");
}

/// `replay` tests nothing for being an artefact.
#[test]
fn pauses_between_lines_disturb_neither_a_mock_of_sleep_nor_locals() {
    let script = "import time\ntime.sleep = None\ndef call(size):\n    given = locals()\n    size += 0\n    \
                  assert list(given) == ['size']\ncall(1)\nlast = 1\n";
    let case = "format = 1\ntarget.script = 'app.py'\n[plan]\nonset = 2\n\
                timing.lines = { seed = 1, share = 65536, micros = 100, later = true }\n";
    let sandbox = Sandbox::new().with("app.py", script).with("case.toml", case);
    for python in crate::support::interpreters() {
        sandbox.stressrun(&["replay", "-n", "1", "--python", &python, "."]).exits(0);
    }
}

#[test]
fn a_failure_that_comes_from_having_a_trace_function_is_not_counted() {
    let script =
        "import sys, threading\nthreading.Thread(target=int).start()\nassert sys.gettrace() is None\n";
    let summary =
        Sandbox::new().with("app.py", script).hunt("-n 80 --vary timing", &["app.py"]).exits(0).json();
    assert_eq!(summary["artefacts"][0]["of"], "instrument", "{summary}");
}

#[test]
fn an_exception_in_a_thread_counts_however_deep_it_is_and_however_much_follows() {
    let script = "import sys, threading\nsys.setrecursionlimit(5000)\ndef down(left):\n    return down(left - 1) if left else 1 / 0\n\
                  print('log\\n' * 3000, file=sys.stderr)\nthread = threading.Thread(target=down, args=[1200])\n\
                  thread.start()\nthread.join()\nprint('log\\n' * 50000, file=sys.stderr)\n";
    let summary = Sandbox::new()
        .with("app.py", script)
        .hunt("-n 2 --vary none --no-shrink", &["app.py"])
        .exits(1)
        .json();
    assert_eq!(summary["findings"][0]["title"], "ZeroDivisionError");
}
