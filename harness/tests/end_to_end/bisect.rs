//! `stressrun bisect`, on a real repository and on real wheels.

use crate::compare::LOST_UPDATE;
use crate::support::{Sandbox, items, text};
use serde_json::Value;

fn git(sandbox: &Sandbox, words: &str) -> String {
    let identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"];
    let words: Vec<_> = identity.into_iter().chain(words.split(' ')).collect();
    sandbox.program("git", &words).exits(0).stdout.trim().into()
}

/// One commit for each text of `file`, tagged `r0`, `r1` and so on.
fn repository(file: &str, texts: impl IntoIterator<Item = String>) -> Sandbox {
    let mut sandbox = Sandbox::new();
    git(&sandbox, "init -q");
    for (number, text) in texts.into_iter().enumerate() {
        sandbox = sandbox.with(file, text);
        git(&sandbox, "add .");
        git(&sandbox, &format!("commit -q --allow-empty -m change{number}"));
        git(&sandbox, &format!("tag r{number}"));
    }
    sandbox
}

fn program(percent: u32) -> String {
    format!(
        "#include <stdlib.h>\n#include <sys/random.h>\n\
         int main(void) {{ unsigned draw; getrandom(&draw, sizeof draw, 0); if (draw % 100 < {percent}) abort(); }}"
    )
}

/// The confidence keeps a wrong answer below one in a million.
fn bisect(sandbox: &Sandbox, flags: &[&str]) -> Value {
    let args = [&["bisect", "--json", "--good", "r0", "--confidence", "0.9999999"], flags].concat();
    sandbox.stressrun(&args).exits(1).json()
}

const BUILT: [&str; 6] = ["--vary", "none", "--build", "cc -o main main.c", "--", "./main"];

#[test]
fn the_commit_that_raised_the_rate_is_found_and_the_checkout_left_alone() {
    let source = |number| match number {
        3 | 6 => "no C".into(),
        ..9 => program(2),
        _ => program(40),
    };
    let sandbox = repository("main.c", (0..=12).map(source)).with("main.c", "unsaved work");
    let bisected = bisect(&sandbox, &BUILT);
    assert_eq!(bisected["first_bad"], git(&sandbox, "rev-parse r9"), "{bisected:#}");
    assert!(
        items(&bisected["revisions"]).iter().any(|one| text(&one["skipped"]).starts_with("the build failed"))
    );
    assert_eq!(git(&sandbox, "status --short"), "M main.c");
    assert_eq!(git(&sandbox, "worktree list").lines().count(), 1);
}

#[test]
#[ignore = "takes half a minute"]
fn a_case_s_pause_follows_its_function_through_the_commits() {
    let harmless = LOST_UPDATE.replace("total == 2", "total");
    let edited = harmless.replace("void bump(void) {", "void bump(void) { other++;");
    let moved = format!("#define MOVED\n{LOST_UPDATE}");
    let sandbox =
        repository("main.c", [harmless, edited, moved, LOST_UPDATE.into()]).with_program(LOST_UPDATE);
    let summary = sandbox.hunt("--vary timing --time 4m --max-failures 1 --", &["./main"]).exits(1).json();
    let case = text(&summary["findings"][0]["minimal"]["case"]);
    let bisected = bisect(&sandbox, &["-n", "20000", "--build", "cc -g -pthread -o main main.c", case]);
    assert_eq!(bisected["first_bad"], git(&sandbox, "rev-parse r2"), "{bisected:#}");
}

#[test]
fn commits_that_do_not_build_are_left_as_candidates() {
    let sandbox = repository("main.c", [program(0), program(0), "no C".into(), program(100), program(100)]);
    let bisected = bisect(&sandbox, &BUILT);
    assert!(bisected["first_bad"].is_null());
    assert_eq!(
        items(&bisected["candidates"]),
        ["r2", "r3"].map(|tag| git(&sandbox, &format!("rev-parse {tag}")))
    );
}

#[test]
#[ignore = "takes half a minute"]
fn a_script_and_its_case_run_on_each_commit_s_modules() {
    let bodies = ["pass", "pass", "undefined", "pass", "os.abort()", "os.abort()"];
    let sandbox = repository("lib/__init__.py", bodies.map(|body| format!("import os\n{body}\n")));
    let sandbox = sandbox.with("app.py", "import lib\n");
    let summary = sandbox.hunt("-n 2 --vary none --shrink-time 1s", &["app.py"]).exits(1).json();
    for subject in [&["--vary", "none", "app.py"][..], &[text(&summary["findings"][0]["minimal"]["case"])]] {
        let bisected = bisect(&sandbox, subject);
        assert_eq!(bisected["first_bad"], git(&sandbox, "rev-parse r4"), "{bisected:#}");
    }
}

#[test]
fn nothing_is_blamed_without_a_rise_and_bad_ends_are_refused() {
    let sandbox = repository("notes", ["a", "b", "c"].map(String::from));
    let run =
        |words: &str| sandbox.stressrun(&format!("bisect -n 30 {words}").split(' ').collect::<Vec<_>>());
    assert!(run("--good r0 -- true").exits(0).stdout.contains("no rise shown"));
    assert!(run("--good r0 -- false").exits(1).stdout.contains("no rise shown"));
    assert!(run("--good r2 --bad r0 -- true").exits(2).stderr.contains("must be an ancestor"));
    assert!(run("--good r9 -- true").exits(2).stderr.contains("names no commit"));
    assert!(run("--good r0 --build false -- true").exits(2).stderr.contains("the build failed"));
    assert_eq!(git(&sandbox, "worktree list").lines().count(), 1);
}

#[test]
fn the_release_that_brought_a_crash_is_found() {
    let releases = [("1.0", ""), ("1.2", ""), ("1.9", ""), ("1.10", "os.abort()"), ("2.0", "os.abort()")];
    let sandbox =
        releases.iter().fold(Sandbox::new().with("app.py", "import lib\n"), |sandbox, (version, body)| {
            sandbox.with_wheel("lib", version, &format!("import os\n{body}\n"))
        });
    let bisected = sandbox
        .offline("bisect --json --vary none --package lib --good 1.0 --bad 2.0 app.py")
        .exits(1)
        .json();
    assert_eq!((&bisected["first_bad"], &bisected["searched"]), (&"1.10".into(), &4.into()), "{bisected:#}");
}
