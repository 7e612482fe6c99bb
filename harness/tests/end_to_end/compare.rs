//! `stressrun compare`, and the environments that uv builds. No test reaches an index.

use crate::support::{Sandbox, Specimen, Twin, items, number, text};
use serde_json::Value;

const CRASH: &str = "import os; os.abort()";

fn column<'a>(compared: &'a Value, key: &str) -> Vec<&'a Value> {
    items(&compared["sides"]).iter().map(|side| &side[key]).collect()
}

fn header(requirement: &str) -> String {
    format!("# /// script\n# dependencies = ['{requirement}']\n# ///\n")
}

#[test]
fn each_side_gets_a_verdict_against_the_first() {
    let flags = "compare --seed 7 --margin 20% --env MODE=a,crash,b".split(' ');
    let args: Vec<_> = flags.chain(["--", "sh", "-c", "[ $MODE != crash ] || kill -SEGV $$"]).collect();
    let table = Sandbox::new().stressrun(&args).exits(1).stdout;
    let row = |name: &str| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(row("MODE=a").ends_with("baseline") && row("MODE=crash").ends_with("worse"), "{table}");
    assert!(row("MODE=b").ends_with("the same, within 20 points") && table.contains("× SIGSEGV"), "{table}");
}

#[test]
fn too_few_trials_decide_nothing() {
    let args = ["compare", "--json", "-n", "3", "--command", "true", "--command", "false"];
    let compared = Sandbox::new().stressrun(&args).exits(1).json();
    assert_eq!(column(&compared, "failures"), [0, 3]);
    assert_eq!(compared["sides"][1]["verdict"], "undecided");
}

#[test]
#[ignore = "takes half a minute"]
fn a_case_follows_each_build_to_its_folder() {
    let [buggy, fixed] = [Twin::Buggy, Twin::Fixed].map(|twin| Specimen::new("unique_symbol", twin));
    let summary = buggy.hunt("--time 4m --max-failures 1 --shrink-time 10s").exits(1).json();
    let case = text(&summary["findings"][0]["minimal"]["case"]);
    let args =
        ["compare", "--json", "--folder", ".", "--folder", fixed.sandbox.path().to_str().unwrap(), case];
    let compared = buggy.sandbox.stressrun(&args).exits(1).json();
    assert_eq!(compared["sides"][1]["verdict"], "better", "{compared:#}");
    assert_eq!(number(&compared["sides"][1]["failures"]), 0);
}

/// The worker loses an update only if it is held in `bump`, which has many harmless rivals.
pub const LOST_UPDATE: &str = r#"
#include <assert.h>
#include <pthread.h>
#include <unistd.h>
#define LOCKED(what) pthread_mutex_lock(&lock); what; pthread_mutex_unlock(&lock);
#define EIGHT(what) what what what what what what what what
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
int total, other;
#ifdef MOVED
void padding(void) { EIGHT(other++;) }
#endif
void bump(void) { LOCKED(int seen = total) LOCKED(total = seen + 1) }
void *work(void *unused) { bump(); EIGHT(EIGHT(LOCKED(other++))) return 0; }
int main(void) {
    pthread_t worker;
    pthread_create(&worker, 0, work, 0);
    usleep(3000);
    LOCKED(total++)
    pthread_join(worker, 0);
    assert(total == 2);
}"#;

/// The case's builds: `moved` has the same code at other addresses, and `renamed` has no `bump`.
fn lost_update() -> (Sandbox, String) {
    let sandbox = Sandbox::new().with_program(LOST_UPDATE);
    for (name, flag) in [("moved", "-DMOVED"), ("renamed", "-Dbump=raise_total")] {
        sandbox
            .program("sh", &["-c", &format!("mkdir {name} && cc -g -pthread {flag} -o {name}/main main.c")])
            .exits(0);
    }
    let summary = sandbox.hunt("--vary timing --time 4m --max-failures 1 --", &["./main"]).exits(1).json();
    let case = text(&summary["findings"][0]["minimal"]["case"]).to_owned();
    (sandbox, case)
}

#[test]
fn a_case_keeps_its_rate_after_a_rebuild_and_favours_no_build() {
    let (sandbox, case) = lost_update();
    let failures = |other: &str| {
        let flags = format!("compare --json -n 100 --margin 1% --folder . --folder {other} {case}");
        let ran = sandbox.stressrun(&flags.split(' ').collect::<Vec<_>>());
        let compared = ran.json();
        let share = |side: &Value| number(&side["failures"]) as f64 / number(&side["trials"]) as f64;
        items(&compared["sides"]).iter().map(share).collect::<Vec<_>>()
    };
    let (moved, renamed) = (failures("moved"), failures("renamed"));
    assert!(moved.iter().all(|&share| share > 0.3), "{moved:?}");
    assert!((renamed[0] - renamed[1]).abs() < 0.3, "{renamed:?}");
}

#[test]
fn a_side_that_cannot_run_is_named_and_not_counted() {
    let ran = Sandbox::new().stressrun(&["compare", "--command", "true", "--command", "./absent"]).exits(2);
    assert!(ran.stderr.contains("./absent: cannot find"), "{}", ran.stderr);
    assert!(Sandbox::new().stressrun(&["compare", "--", "true"]).exits(2).stderr.contains("only one side"));
}

#[test]
fn with_replaces_one_pin_of_the_header_and_keeps_the_others() {
    let script =
        "# /// script\n# dependencies = ['Flaky_Lib==1.0', 'other']\n# ///\nimport other, flaky_lib\n";
    let sandbox = Sandbox::new().with("app.py", script).with_wheel("other", "1", "");
    let sandbox = sandbox.with_wheel("flaky_lib", "1.0", CRASH).with_wheel("flaky_lib", "1.1", "");
    let args = "compare --json --vary none --with flaky-lib==1.0 --with flaky-lib==1.1 app.py";
    let compared = sandbox.offline(args).exits(1).json();
    assert_eq!(compared["sides"][1]["verdict"], "better", "{compared:#}");
    assert_eq!(number(&compared["sides"][1]["failures"]), 0);
}

#[test]
fn with_adds_to_the_packages_of_the_project() {
    let sandbox = Sandbox::new().with("app.py", "import mine, lib\n");
    let sandbox = sandbox.with_wheel("lib", "1", "").with_wheel("lib", "2", CRASH);
    sandbox.program("python3", &["-m", "venv", "--without-pip", ".venv"]).exits(0);
    let site = sandbox.program(
        sandbox.path().join(".venv/bin/python"),
        &["-c", "import site; print(site.getsitepackages()[0])"],
    );
    let sandbox = sandbox.with(&format!("{}/mine.py", site.stdout.trim()), "");
    let compared =
        sandbox.offline("compare --json --vary none -n 2 --with lib==1 --with lib==2 app.py").exits(1).json();
    assert_eq!(column(&compared, "failures"), [0, 2], "{compared:#}");
}

#[test]
fn a_header_gives_the_environment_and_a_new_pin_is_seen() {
    let sandbox = Sandbox::new().with_wheel("lib", "1", CRASH).with_wheel("lib", "2", "");
    let sandbox = sandbox.with("app.py", header("lib==1") + "import lib\n");
    sandbox.offline("-n 3 --vary none --out run --shrink-time 2s app.py").exits(1);
    sandbox.offline("check run").exits(1);
    let elsewhere = sandbox.offline("-n 3 --python python3 app.py").exits(2);
    assert!(elsewhere.stderr.contains("No module named 'lib'"), "{}", elsewhere.stderr);

    let sandbox = sandbox.with("app.py", header("lib==2") + "import lib\n");
    sandbox.offline("check run -n 3").exits(0);
    let absent = sandbox.with("app.py", header("lib==3")).offline("app.py").exits(2);
    assert!(absent.stderr.contains("uv could not install lib==3"), "{}", absent.stderr);
}

#[test]
fn two_revisions_are_built_and_compared() {
    let sandbox = Sandbox::new();
    let commit = "git add -A && git -c user.name=a -c user.email=a@localhost commit -qm change";
    let history =
        format!("git init -q && echo 'exit 1' >source && {commit} && echo 'exit 0' >source && {commit}");
    sandbox.program("sh", &["-c", &history]).exits(0);
    let flags = ["compare", "--json", "--vary=none", "--rev=HEAD~", "--rev=HEAD", "--build"];
    let compared =
        sandbox.stressrun(&[&flags[..], &["cp source built", "--", "sh", "built"]].concat()).exits(1).json();
    assert_eq!(compared["sides"][1]["verdict"], "better", "{compared:#}");
    let unbuilt = sandbox.stressrun(&[&flags[..], &["false", "--", "sh", "built"]].concat()).exits(2);
    assert!(unbuilt.stderr.contains("HEAD~: the build failed"), "{}", unbuilt.stderr);
    assert_eq!(sandbox.program("git", &["worktree", "list"]).stdout.lines().count(), 1);
}
