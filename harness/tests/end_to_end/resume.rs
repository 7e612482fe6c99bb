//! A run that is cut off at any moment loses nothing, and goes on without counting a trial twice.

use crate::support::{self, BINARY, Ran, Sandbox, is_alive, items, number, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use std::process::{Child, Stdio};
use std::time::Duration;

/// Notes its process, and aborts when `MODE` is set.
const TARGET: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main() {
    FILE *pids = fopen("pids", "a");
    fprintf(pids, "%d\n", getpid());
    fclose(pids);
    usleep(1000);
    if (getenv("MODE")) abort();
}"#;

fn sandbox() -> Sandbox {
    Sandbox::new().with_program(TARGET).with("pids", "")
}

fn start(sandbox: &Sandbox, flags: &str) -> Child {
    let args: Vec<_> = flags.split(' ').chain(["--json", "--out", "run", "--", "./main"]).collect();
    sandbox.command(BINARY, &args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn log(sandbox: &Sandbox) -> String {
    std::fs::read_to_string(sandbox.path().join("run/trials.jsonl")).unwrap_or_default()
}

fn hunted(sandbox: &Sandbox) -> Vec<Value> {
    let lines = log(sandbox).lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    let is_extra = |line: &Value| {
        ["settle", "shrink", "measure", "explain"].iter().any(|extra| line["purpose"] == *extra)
    };
    lines.into_iter().filter(|line| !is_extra(line)).collect()
}

/// Set `STRESSRUN_KILLS` for a longer test.
#[test]
fn kills_at_random_moments_lose_nothing() {
    let kills: u64 = std::env::var("STRESSRUN_KILLS").map_or(12, |kills| kills.parse().unwrap());
    let (sandbox, mut rng) = (sandbox(), rand_chacha::ChaCha8Rng::seed_from_u64(1));
    let flags = format!("--resume --seed 7 --env MODE=on --iters {}", 30 * kills);
    let mut kept = String::new();
    for _ in 0..kills {
        let mut harness = start(&sandbox, &flags);
        if rng.random_bool(0.7) {
            wait_until(|| {
                log(&sandbox).len() > kept.len() || sandbox.path().join("run/summary.json").exists()
            });
        }
        std::thread::sleep(Duration::from_micros(rng.random_range(0..40_000)));
        harness.kill().unwrap();
        let ran = Ran::from(harness.wait_with_output().unwrap());
        assert_ne!(ran.code, Some(2), "{}", ran.stderr);
        let now = log(&sandbox);
        assert!(now.starts_with(&kept));
        kept = now[..now.rfind('\n').map_or(0, |last| last + 1)].into();
    }
    let summary = Ran::from(start(&sandbox, &flags).wait_with_output().unwrap()).exits(1).json();
    let trials = hunted(&sandbox);
    assert_eq!((number(&summary["trials"]), trials.len() as u64), (30 * kills, 30 * kills));
    let counted: u64 = items(&summary["findings"]).iter().map(|finding| number(&finding["count"])).sum();
    assert_eq!(counted, trials.iter().filter(|trial| trial["failure"].is_object()).count() as u64);
    sandbox.stressrun(&["replay", support::text(&summary["findings"][0]["minimal"]["case"])]).exits(1);
    assert!(!sandbox.read("pids").lines().any(is_alive));
    assert_eq!(sandbox.program("find", &[".", "-name", ".stressrun-*"]).stdout, "");
}

#[test]
fn a_full_disk_ends_the_run_with_whole_lines_and_it_goes_on_later() {
    let sandbox = Sandbox::new();
    // The limit on a file's size also holds for the supervisor's files in memory, which are smaller.
    let script = format!(
        "trap '' XFSZ; ulimit -f 4096; exec {BINARY} --iters 1m --out run --env BIG={} -- true",
        "x".repeat(20_000)
    );
    let ran = sandbox.program("sh", &["-c", &script]).exits(2);
    assert!(ran.stderr.contains("cannot save the run"), "{}", ran.stderr);
    let iters = hunted(&sandbox).len() + 10;
    let summary = sandbox.stressrun(&["--resume", "--out", "run", "--json", "--iters", &iters.to_string()]);
    assert_eq!((number(&summary.exits(0).json()["trials"]), hunted(&sandbox).len()), (iters as u64, iters));
}

#[test]
fn a_finished_run_is_only_shown_again_and_a_changed_target_is_refused() {
    let sandbox = Sandbox::new().with("app.py", "import beside\n").with("beside.py", "");
    let first = sandbox.hunt("--iters 4", &["app.py"]).exits(0).json();
    assert_eq!(sandbox.stressrun(&["--resume", "--json"]).exits(0).json(), first);
    assert_eq!(sandbox.hunt("--resume --iters 6", &["app.py"]).exits(0).json()["trials"], 6);
    assert!(sandbox.hunt("--resume --vary hash", &["app.py"]).exits(2).stderr.contains("--vary"));
    let sandbox = sandbox.with("beside.py", "x = 1\n");
    assert!(sandbox.hunt("--resume --iters 8", &["app.py"]).exits(2).stderr.contains("has changed"));
}

#[test]
fn a_rebuilt_library_is_a_changed_target() {
    let sandbox = Sandbox::new().with("main.c", "int work(void); int main() { return work(); }");
    let build = |body: &str| {
        let line = format!("echo 'int work(void) {{ {body} }}' | cc -shared -fPIC -o libwork.so -x c -");
        sandbox.program("sh", &["-c", &line]).exits(0);
    };
    build("return 0;");
    sandbox.program("cc", &["-o", "main", "main.c", "./libwork.so"]).exits(0);
    sandbox.hunt("--iters 4", &["--", "./main"]).exits(0);
    build("return 0;");
    assert_eq!(sandbox.hunt("--resume --iters 6", &["--", "./main"]).exits(0).json()["trials"], 6);
    build("volatile int zero = 0; return zero;");
    let refused = sandbox.hunt("--resume --iters 8", &["--", "./main"]).exits(2);
    assert!(refused.stderr.contains("libwork.so has changed"), "{}", refused.stderr);
}

#[test]
fn two_runs_never_share_a_folder_and_a_suspended_one_sees_no_hang() {
    let sandbox = sandbox();
    let harness = start(&sandbox, "--time 10m --timeout 2s");
    let signal = |signal| kill(Pid::from_raw(harness.id() as i32), signal).unwrap();
    wait_until(|| !log(&sandbox).is_empty());
    signal(Signal::SIGSTOP);
    let second = sandbox.stressrun(&["--resume", "--out", "run"]);
    std::thread::sleep(Duration::from_millis(2500));
    let before = log(&sandbox).len();
    signal(Signal::SIGCONT);
    wait_until(|| log(&sandbox).len() > before + 5000);
    signal(Signal::SIGTERM);
    let summary = Ran::from(harness.wait_with_output().unwrap()).exits(130).json();
    assert!(second.exits(2).stderr.contains("another stressrun is at work"));
    assert!(items(&summary["findings"]).is_empty() && items(&summary["artefacts"]).is_empty(), "{summary:#}");
}

#[test]
fn a_format_that_is_too_new_is_refused_by_name() {
    let ran =
        Sandbox::new().with("run/hunt.json", r#"{"format": 2}"#).stressrun(&["--resume", "--out", "run"]);
    assert!(ran.exits(2).stderr.contains("hunt.json has format 2"));
}
