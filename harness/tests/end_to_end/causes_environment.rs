//! Fingerprints: what they hold, what they leave out, and how they are compared.

use crate::support::{BINARY, Ran, Sandbox, Specimen, Twin, items, text};

const CRASH: &str = "int main(void) { return *(volatile int *)0; }";

#[test]
fn a_loaded_library_has_its_package_build_id_and_digest() {
    let sandbox = Specimen::new("abi_mismatch", Twin::Fixed).sandbox;
    let fingerprint = sandbox.stressrun(&["env", "--json", "repro.py"]).exits(0).json();
    let tracer = &fingerprint["libraries"]["tracer.so"];
    assert_eq!([text(&tracer["package"]), text(&tracer["version"])], ["tracer", "1.0"]);
    assert_eq!(
        sandbox.program("sha256sum", &["tracer.so"]).stdout,
        format!("{}  tracer.so\n", text(&tracer["sha256"]))
    );
    let notes = sandbox.program("readelf", &["-n", "tracer.so"]).stdout;
    assert!(notes.contains(&format!("Build ID: {}\n", text(&tracer["build_id"]))), "{notes}");
    assert_eq!(sandbox.program("uname", &["-r"]).stdout.trim(), fingerprint["kernel"]);
    assert!(text(&fingerprint["python"]).starts_with("3."));
}

#[test]
fn no_path_and_no_unlisted_value_is_recorded() {
    let sandbox = Sandbox::new().with_program(CRASH);
    let mut command = sandbox.command(BINARY, &["--json", "--iters", "4", "--", "./main"]);
    command.envs([("API_TOKEN", "hunter2"), ("LD_LIBRARY_PATH", "/home/hunter2"), ("OMP_NUM_THREADS", "3")]);
    let summary = Ran::from(command.output().unwrap()).exits(1).json();
    let of_case =
        sandbox.read(format!("{}/fingerprint.json", text(&summary["findings"][0]["minimal"]["case"])));
    for fingerprint in [summary["fingerprint"].clone(), serde_json::from_str(&of_case).unwrap()] {
        assert_eq!(fingerprint["variables"]["OMP_NUM_THREADS"], "3");
        assert!(fingerprint["libraries"]["libc.so.6"].is_object(), "{fingerprint:#}");
        let all = fingerprint.to_string();
        assert!(!all.contains("hunter2") && !all.contains(sandbox.path().to_str().unwrap()), "{all}");
    }
}

#[test]
fn replay_warns_only_once_the_environment_has_changed() {
    let sandbox = Sandbox::new().with_program(CRASH);
    let summary = sandbox.hunt("--iters 4", &["--", "./main"]).exits(1).json();
    let replay = ["replay", "--json", text(&summary["findings"][0]["minimal"]["case"])];
    assert_eq!(items(&sandbox.stressrun(&replay).exits(1).json()["differences"]).len(), 0);
    let sandbox = sandbox.with_program("int main(void) { return 0; }");
    let ran = sandbox.stressrun(&replay).exits(0);
    assert_eq!(ran.json()["differences"][0]["what"], "main");
    assert!(
        ran.stderr.contains("the environment differs from the case's: main (then build "),
        "{}",
        ran.stderr
    );
}

#[test]
fn both_printed_forms_and_a_run_can_be_compared() {
    let sandbox = Sandbox::new().with_program("int main(void) { return 0; }");
    let printed = sandbox.stressrun(&["env", "--", "./main"]).exits(0).stdout;
    let mut other = sandbox.stressrun(&["env", "--json", "--", "./main"]).exits(0).json();
    (other["kernel"], other["emulation"]) = ("2.6".into(), "Rosetta".into());
    let sandbox =
        sandbox.with("a.txt", printed).with("b.json", other.to_string()).with("odd.json", r#"{"format": 1}"#);
    sandbox.hunt("--iters 4 --out run", &["--", "./main"]).exits(0);
    let diff = |a, b| {
        let json = sandbox.stressrun(&["env", "--json", "--diff", a, b]).exits(0).json();
        items(&json["differences"]).iter().map(|it| text(&it["what"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(diff("a.txt", "b.json"), ["emulation", "kernel"]);
    assert_eq!(diff("a.txt", "run"), [""; 0]);
    assert!(
        sandbox
            .stressrun(&["env", "--diff", "a.txt", "odd.json"])
            .exits(2)
            .stderr
            .contains("holds no fingerprint")
    );
    assert!(
        sandbox.stressrun(&["env", "--diff", "a.txt", "gone"]).exits(2).stderr.contains("cannot read gone")
    );
}
