//! Where tracing is refused, the portable back end still finds, shrinks and cleans up.

use crate::support::{self, BINARY, Ran, Refusal, Sandbox, Specimen, Twin, items, number, text};
use serde_json::Value;

const UNTIL_FOUND: [&str; 7] = ["--json", "--seed", "7", "--time", "4m", "--max-failures", "1"];

/// Its temporary folder must be empty afterwards.
fn jailed(sandbox: &Sandbox, refusal: Refusal, args: &[&str]) -> Ran {
    let temporary = tempfile::tempdir().unwrap();
    let output = sandbox.jailed(refusal, args).env("TMPDIR", temporary.path()).output().unwrap();
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
    output.into()
}

fn has_note(summary: &Value, words: &str) -> bool {
    items(&summary["notes"]).iter().any(|note| text(note).contains(words))
}

#[test]
fn a_clash_of_imports_is_shrunk_and_has_its_python_stack() {
    let sandbox = Specimen::new("unique_symbol", Twin::Buggy).sandbox;
    let summary =
        jailed(&sandbox, Refusal::Death, &[&UNTIL_FOUND[..], &["repro.py"]].concat()).exits(1).json();
    assert!(has_note(&summary, "portable back end"), "{summary:#}");
    let finding = &summary["findings"][0];
    assert!(text(&finding["python"][0]["file"]).ends_with("repro.py"), "{finding:#}");
    assert_eq!(text(&finding["minimal"]["repro"]).lines().count(), 3, "{finding:#}");
    let replay = sandbox.stressrun(&["replay", text(&finding["minimal"]["case"]), "--json", "-n", "3"]);
    assert_eq!(number(&replay.exits(1).json()["matching"]), 3);
}

const STUCK: &str = "import subprocess, sys, threading
if sys.argv[1:]:
    open('child', 'w').write(str(subprocess.Popen(['sleep', '600']).pid))
def stuck():
    threading.Event().wait()
worker = threading.Thread(target=stuck)
worker.start()
worker.join()
";

#[test]
fn a_hang_has_the_stack_of_each_thread_and_its_children_are_ended() {
    let sandbox = Sandbox::new().with("hang.py", STUCK);
    for (flags, title) in [("--timeout 1h hang.py", "deadlock"), ("--timeout 3s hang.py child", "timeout")] {
        let args = format!("--json -n 1 --vary none --no-shrink {flags}");
        let summary = jailed(&sandbox, Refusal::Error, &Vec::from_iter(args.split(' '))).exits(1).json();
        let finding = &summary["findings"][0];
        assert!(
            finding["title"] == title && finding["threads"].to_string().contains("\"stuck\""),
            "{finding:#}"
        );
    }
    support::wait_until(|| !support::is_alive(&sandbox.read("child")));
}

#[test]
fn a_correct_program_passes_in_starts_and_forks() {
    let sandbox = Specimen::new("simple_race", Twin::Fixed).sandbox;
    let summary = jailed(&sandbox, Refusal::Error, &["--json", "-n", "300", "--", "./main"]).exits(0).json();
    assert!(number(&summary["starts"]) < number(&summary["trials"]), "{summary:#}");
}

const CHILD_WITH_ALARM: &str = "
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    int ends[2], status;
    if (fork() == 0) return pipe(ends) + ualarm(200000, 0) + read(ends[0], &status, 1);
    return wait(&status) < 0 || !WIFSIGNALED(status);
}";

#[test]
fn waiting_for_a_child_that_an_alarm_will_end_is_no_deadlock() {
    let sandbox = Sandbox::new().with_program(CHILD_WITH_ALARM);
    jailed(&sandbox, Refusal::Error, &["-n", "4", "--vary", "none", "--", "./main"]).exits(0);
}

#[test]
fn the_stacks_of_a_child_that_aborted_hide_no_later_failure() {
    let script =
        "import os, sys\nos.system(sys.executable + ' -c \"import os; os.abort()\"')\nraise KeyError\n";
    let args = ["--json", "-n", "1", "--vary", "none", "--no-shrink", "app.py"];
    let summary = jailed(&Sandbox::new().with("app.py", script), Refusal::Error, &args).exits(1).json();
    assert_eq!(summary["findings"][0]["title"], "KeyError", "{summary:#}");
}

#[test]
fn a_target_that_kills_its_parent_is_ended_too() {
    let (sandbox, script) = (Sandbox::new(), "echo $$ >>pids; kill -9 $PPID; exec sleep 600");
    jailed(&sandbox, Refusal::Error, &["-n", "1", "--vary", "none", "--", "sh", "-c", script]);
    sandbox.read("pids").lines().for_each(|pid| support::wait_until(|| !support::is_alive(pid)));
}

/// It has then as little as on macOS.
#[test]
#[ignore = "takes half a minute"]
fn python_is_forked_and_paused_with_no_proc_and_no_preloaded_library() {
    const BARE: &str = r#"mount -t tmpfs none /proc && mount -t tmpfs -o noexec none "$TMPDIR" && exec "$@""#;
    let (sandbox, temporary) =
        (Specimen::new("python_lazy_init", Twin::Buggy).sandbox, tempfile::tempdir().unwrap());
    let args = [&["-Urm", "sh", "-c", BARE, "sh", BINARY], &UNTIL_FOUND[..], &["repro.py"]].concat();
    let output = sandbox.command("unshare", &args).env("TMPDIR", temporary.path()).output().unwrap();
    let summary = Ran::from(output).exits(1).json();
    assert!(has_note(&summary, "no library can be preloaded"), "{summary:#}");
    assert_eq!(summary["findings"][0]["causes"][0]["kind"], "race", "{summary:#}");
}
