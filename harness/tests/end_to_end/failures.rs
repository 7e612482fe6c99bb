//! Failures of real programs are noticed, and point at the user's code.

use crate::support::{BINARY, Ran, Sandbox, interpreters, items, number, text};

#[test]
fn an_exception_in_a_thread_fails_a_run_as_written_even_in_colour() {
    let by_threading = "import threading\ndef work(): {}['key']\nthreading.Thread(target=work).start()\n";
    let by_raw_thread = "import _thread, time
def work(): started.append(1), {}['key']
started = []
_thread.start_new_thread(work, ())
while not started or _thread._count(): time.sleep(0.001)
";
    for python in interpreters() {
        for script in [by_threading, by_raw_thread] {
            let sandbox = Sandbox::new().with("app.py", script);
            let args =
                ["--json", "--iters", "3", "--vary", "none", "--no-shrink", "--python", &python, "app.py"];
            let output = sandbox.command(BINARY, &args).env("FORCE_COLOR", "1").output().unwrap();
            let summary = Ran::from(output).exits(1).json();
            assert_eq!(number(&summary["as_written"]["failures"]), 3, "{python}: {summary:#}");
            let [finding] = items(&summary["findings"]) else { panic!("{python}: {summary:#}") };
            assert_eq!((text(&finding["kind"]), text(&finding["title"])), ("exception", "KeyError"));
            assert_eq!(text(&finding["python"][0]["function"]), "work", "{python}");
        }
    }
}

#[test]
fn an_exception_in_a_finalizer_is_no_failure() {
    let sandbox = Sandbox::new().with("app.py", "class A:\n    def __del__(self): raise KeyError\nA()\n");
    sandbox.hunt("--iters 3 --vary none", &["app.py"]).exits(0);
}

#[test]
fn a_crash_in_inlined_code_points_at_that_code() {
    let header = "#include <vector>
struct Ring {
  std::vector<int>* slots = nullptr;
  int front() const { return (*slots)[0]; }
};
";
    let main = "#include \"ring.h\"\nint main() { Ring ring; asm volatile(\"\" : \"+m\"(ring)); return ring.front(); }\n";
    let sandbox = Sandbox::new().with("ring.h", header).with("main.cc", main);
    sandbox.program("c++", &["-O2", "-g", "-o", "main", "main.cc"]).exits(0);
    let summary = sandbox.hunt("--iters 2 --vary none --no-shrink", &["--", "./main"]).exits(1).json();
    let frames = items(&summary["findings"][0]["frames"]);
    let places: Vec<_> =
        frames.iter().take(2).map(|frame| (text(&frame["function"]), number(&frame["line"]))).collect();
    assert_eq!(places, [("Ring::front", 4), ("main", 2)], "{summary:#}");
}
