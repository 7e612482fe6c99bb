//! A race in Python is told by the lines and the names of the user's own text.

use crate::support::{Sandbox, interpreters, items, text};
use serde_json::Value;

const UNTIL_FOUND: &str = "--vary timing --time 4m --max-failures 1";

fn tally(read: &str) -> String {
    format!(
        "import threading\nclass Tally:\n    total = 0\n    def add(self):\n        seen = {read}\n        \
         self.total = seen + 1\ntally = Tally()\nboth = [threading.Thread(target=tally.add) for _ in 'ab']\n\
         for it in both: it.start()\nfor it in both: it.join()\nassert tally.total == 2\n"
    )
}

fn race(script: &str, python: &str) -> Value {
    let sandbox = Sandbox::new().with("app.py", script);
    let summary = sandbox.hunt(UNTIL_FOUND, &["--python", python, "app.py"]).exits(1).json();
    let race = summary["findings"][0]["race"].clone();
    assert!(race.is_object(), "{summary:#}");
    race
}

#[test]
fn both_sides_are_named_and_so_is_a_window_that_this_python_cannot_open() {
    assert_is_told(vec!["python3".into()]);
}

#[test]
#[ignore = "takes a minute"]
fn so_they_are_in_every_python() {
    assert_is_told(interpreters());
}

fn assert_is_told(pythons: Vec<String>) {
    for python in pythons {
        let race = race(&tally("self.total"), &python);
        assert_eq!(race["variable"], "Tally.total", "{python}: {race:#}");
        let sides: Vec<_> =
            items(&race["accesses"]).iter().map(|it| (&it["write"], &it["frames"][0]["line"])).collect();
        assert_eq!(
            serde_json::json!(sides),
            serde_json::json!([[false, 5], [true, 6], [true, 6]]),
            "{python}"
        );
        assert!(text(&race["accesses"][0]["frames"][0]["file"]).ends_with("app.py"));

        let test = "import sys; print(sys.version_info >= (3, 10) and 't' not in sys.abiflags)";
        let is_latent = Sandbox::new().program(&python, &["-c", test]).exits(0).stdout.trim() == "True";
        assert_eq!(race["latent"] == true, is_latent, "{python}: {race:#}");
    }
}

#[test]
#[ignore = "takes a minute"]
fn a_call_in_the_window_lets_any_python_switch() {
    assert!(race(&tally("max(self.total, 0)"), "python3")["latent"].is_null());
}
