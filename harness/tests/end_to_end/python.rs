//! Python scripts behave as under `python script.py`, and shrink, in every supported interpreter.

use crate::support::{self, Sandbox, items, number, text};

/// A bare environment for each interpreter under test.
fn environments(sandbox: &Sandbox) -> Vec<String> {
    let create = |(index, python)| {
        let venv = format!("venv{index}");
        sandbox.program(python, &["-m", "venv", "--without-pip", &venv]).exits(0);
        sandbox.path().join(venv).join("bin/python").to_str().unwrap().to_owned()
    };
    support::interpreters().into_iter().enumerate().map(create).collect()
}

const FAITHFUL: &str = r#""""The docstring."""
from __future__ import annotations
import sys
early = set(sys.modules)
import atexit, os
import pickle
import multiprocessing
import beside

class Point:
    x: NotDefined

def double(n):
    return 2 * n

assert __name__ in ("__main__", "__mp_main__") and __doc__ == "The docstring."
assert sys._getframe().f_lineno == 17
assert type(pickle.loads(pickle.dumps(Point()))) is Point
if __name__ == "__main__":
    assert os.path.samefile(__file__, "app/script.py")
    assert sys.argv == ["app/script.py", "--flag", "two words"]
    assert os.path.samefile(sys.path[0], "app")
    assert sys.stdin.read() == ""
    assert {name for name in globals() if not name.startswith("__")} == {
        "annotations", "sys", "early", "atexit", "os", "pickle", "multiprocessing", "beside", "Point", "double"}
    child = multiprocessing.get_context("spawn").Process(target=double, args=(1,))
    child.start()
    child.join()
    assert child.exitcode == 0
"#;

#[test]
fn a_script_sees_what_it_would_under_plain_python() {
    let sandbox = Sandbox::new().with("app/script.py", FAITHFUL).with("app/beside.py", "");
    for python in environments(&sandbox) {
        let target = ["--python", &python, "app/script.py", "--flag", "two words"];
        let summary = sandbox.hunt("--iters 12", &target).exits(0).json();
        assert!(items(&summary["artefacts"]).is_empty(), "{python}: {summary:#}");
    }
}

/// `late` crashes when it is imported before `early`.
fn order_bug() -> Sandbox {
    Sandbox::new()
        .with(
            "app.py",
            "import json\nimport early, csv\nimport late\n\nrows = [1, 2]\nprint(json.dumps(rows))\n",
        )
        .with(
            "late.py",
            "import os, sys\ndef start():\n    os.abort()\nwas_first = 'early' not in sys.modules\n",
        )
        .with("early.py", "import sys\nif 'late' in sys.modules:\n    sys.modules['late'].start()\n")
}

#[test]
fn an_order_bug_is_found_with_its_python_stack_in_every_interpreter() {
    let sandbox = order_bug();
    for python in environments(&sandbox) {
        let flags = "--time 4m --max-failures 1 --vary order --no-shrink";
        let summary = sandbox.hunt(flags, &["--python", &python, "app.py"]).exits(1).json();
        let finding = &summary["findings"][0];
        assert_eq!(summary["as_written"]["failures"], 0);
        assert_eq!((text(&finding["signal"]), &finding["in_your_order"]), ("SIGABRT", &false.into()));
        let innermost = &finding["python"][0];
        assert_eq!((text(&innermost["function"]), number(&innermost["line"])), ("start", 3), "{python}");
    }
}

#[test]
fn an_order_bug_shrinks_to_a_case_that_fails_under_plain_python_away_from_its_project() {
    let (project, elsewhere) = (order_bug(), Sandbox::new());
    let summary = project.hunt("--time 4m --max-failures 1 --vary order", &["app.py"]).exits(1).json();
    assert_eq!(text(&summary["findings"][0]["minimal"]["repro"]), "import late\nimport early\n");
    let case = project.path().join(text(&summary["findings"][0]["minimal"]["case"]));
    elsewhere.program("cp", &["-r", case.to_str().unwrap(), "it's a case"]).exits(0);
    drop(project);
    let replay = elsewhere.stressrun(&["replay", "it's a case", "--iters", "5", "--json"]).exits(1).json();
    assert_eq!((number(&replay["trials"]), number(&replay["matching"])), (5, 5));
    assert_eq!(elsewhere.program("sh", &["it's a case/repro.sh"]).code, None, "it must die of a signal");
}

#[test]
fn forks_run_the_late_steps_more_often_than_the_imports() {
    let sandbox = Sandbox::new().with("app.py", "import slow\nslow.work()\n");
    let sandbox = sandbox.with("slow.py", "import time\ntime.sleep(0.05)\ndef work(): pass\n");
    let summary = sandbox.hunt("--iters 300", &["app.py"]).exits(0).json();
    assert_eq!(summary["trials"], 300);
    assert!((100..300).contains(&number(&summary["starts"])), "{summary:#}");
    assert!(number(&summary["steps"][1]["runs"]) > number(&summary["steps"][0]["runs"]), "{summary:#}");
}

#[test]
fn a_crash_in_an_exit_handler_is_found_at_shutdown() {
    let sandbox = Sandbox::new().with("app.py", "import atexit, os\natexit.register(os.abort)\n");
    let summary = sandbox.hunt("--iters 10 --no-shrink", &["app.py"]).exits(1).json();
    assert_eq!(summary["findings"][0]["at_shutdown"], true, "{summary:#}");
}

#[test]
fn an_import_is_opened_up_and_a_function_body_is_shrunk() {
    let script =
        "import big\ndef main():\n    print('a')\n    total = 1 + 1\n    big.run()\n    print('b')\nmain()\n";
    let sandbox =
        Sandbox::new().with("body.py", script).with("big.py", "import os\ndef run():\n    os.abort()\n");
    let sandbox =
        sandbox.with("outer.py", "import json, inner, csv\n").with("inner.py", "import os\nos.abort()\n");
    let sandbox = sandbox.with("nested.py", "from outer import json\n");
    let repro = |script| {
        let summary = sandbox.hunt("--iters 4", &[script]).exits(1).json();
        text(&summary["findings"][0]["minimal"]["repro"]).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(repro("body.py"), "import os os.abort()");
    assert_eq!(repro("nested.py"), "import inner");
}

#[test]
fn an_optional_package_that_brings_the_crash_is_named() {
    let sandbox = Sandbox::new()
        .with("app.py", "import sys\nsys.path.append('site-packages')\nimport host\nhost.run()\n")
        .with("host.py", "try:\n    import extra\nexcept ImportError:\n    extra = None\ndef run():\n    extra and extra.run()\n")
        .with("site-packages/extra.py", "import os\ndef run():\n    os.abort()\n");
    let summary = sandbox.hunt("--iters 4", &["app.py"]).exits(1).json();
    let avoids = items(&summary["findings"][0]["avoids"]);
    assert!(
        avoids.iter().any(|avoid| avoid["change"] == "hidden when `extra` is not installed"),
        "{summary:#}"
    );
}

#[test]
fn code_modules_and_python_commands_run_as_python_would_run_them() {
    let sandbox = order_bug();
    let faithful = "import sys, early; assert sys.argv == ['-c', '-x'] and '__file__' not in globals()";
    let summary = sandbox.hunt("--iters 12", &["-c", faithful, "-x"]).exits(0).json();
    assert!(items(&summary["artefacts"]).is_empty(), "{summary:#}");
    let summary = sandbox.hunt("--iters 2", &["-c", "import early, sys; x = 1; sys.exit(3)"]).exits(1).json();
    let minimal = &summary["findings"][0]["minimal"];
    assert_eq!(
        (text(&minimal["repro"]), &minimal["failures"]),
        ("import sys\nsys.exit(3)\n", &minimal["trials"])
    );
    let summary = sandbox.hunt("--iters 1", &["--", "python3", "app.py"]).exits(0).json();
    assert_eq!(summary["steps"][0]["source"], "import json");
    sandbox.hunt("--iters 4", &["-m", "app", "--flag"]).exits(0);
    assert!(sandbox.hunt("--iters 4", &["-m", "absent"]).exits(2).stderr.contains("No module named absent"));
}

#[test]
fn scripts_work_as_people_save_them() {
    let saved: [(&str, &[u8]); 4] = [
        (
            "bom.py",
            b"\xef\xbb\xbfimport os\r\nif True:\r\n\tx = '\xc3\xa9'\r\nassert len(x) == 1\r\nos._exit(3)",
        ),
        ("latin.py", b"# coding: latin-1\nimport os\nx = '\xe9'\nassert x == '\\u00e9'\nos._exit(3)\n"),
        ("my caf\u{e9}/no suffix", b"#!/usr/bin/env python3\nimport os\nx = 1\nassert x\nos._exit(3)\n"),
        ("link.py", b"import os\nx = 1\n\nassert x\nos._exit(3)\n"),
    ];
    for (name, bytes) in saved {
        let sandbox = Sandbox::new().with(name, bytes);
        if name == "link.py" {
            sandbox.program("sh", &["-c", "mkdir real; mv link.py real; ln -s real/link.py ."]).exits(0);
        }
        let mut command = sandbox.command(support::BINARY, &["--json", "--iters", "6", name]);
        let summary = support::Ran::from(command.env("LC_ALL", "C").output().unwrap()).exits(1).json();
        let finding = &summary["findings"][0];
        assert_eq!(
            (number(&finding["count"]), text(&finding["title"]), &summary["steps"][3]["line"]),
            (6, "exit status 3", &5.into()),
            "{name}: {summary:#}"
        );
        assert_eq!(text(&finding["minimal"]["repro"]), "import os\nos._exit(3)\n");
    }
}
