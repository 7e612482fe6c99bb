//! `stressrun doctor`, on this machine and in a sandbox like a strict container's.

use crate::support::{self, Refusal, Sandbox, items, text};
use serde_json::Value;

fn available(checkup: &Value) -> Vec<&str> {
    items(&checkup["checks"])
        .iter()
        .filter(|it| it["available"] == true)
        .map(|it| text(&it["name"]))
        .collect()
}

#[test]
fn it_finds_what_the_other_tests_rely_on() {
    let checkup = Sandbox::new().stressrun(&["doctor", "--json"]).exits(0).json();
    let relied_on = ["preload", "ptrace", "personality", "network namespaces", "mount namespaces", "python"];
    assert_eq!(available(&checkup)[..6], relied_on);
    assert!(available(&checkup).contains(&"overlays"));
}

#[test]
fn it_says_what_a_sandbox_takes_away_and_how_to_get_it_back() {
    let sandbox = Sandbox::new();
    let jailed = |args: &[&str]| {
        let mut command = sandbox.jailed(Refusal::Error, &["doctor"]);
        support::Ran::from(command.args(args).env("PATH", "/nowhere").env_remove("UV").output().unwrap())
            .exits(0)
    };
    assert_eq!(available(&jailed(&["--json"]).json()), ["preload"]);
    let shown = jailed(&[]).stdout;
    for words in [
        "portable back end",
        "native stacks",
        "--cap-add SYS_PTRACE",
        "seccomp=unconfined",
        "qemu-user",
        "pip install uv",
    ] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
}
