//! Each kind of cause is named for its specimens, and nothing wrong is confirmed.

use crate::support::{self, IS_ARM, Sandbox, Specimen, Twin, items, text};
use serde_json::Value;

const UNTIL_FOUND: &str = "--time 4m --max-failures 1";

/// An old CPU, and the oldest that has the vector instructions of a specimen.
const MODELS: [&str; 2] = if IS_ARM { ["cortex-a53", "neoverse-n1"] } else { ["Nehalem", "Haswell"] };

fn confirmed(causes: &Value) -> impl Iterator<Item = &Value> {
    items(causes).iter().filter(|cause| cause["confirmed"] == true)
}

fn says(value: &Value, words: &str) -> bool {
    value.to_string().contains(words)
}

#[track_caller]
fn assert_none_is_wrong(name: &str, specimen: &Specimen, causes: &Value) {
    let true_kinds = specimen.list("causes").unwrap_or_default();
    assert!(confirmed(causes).all(|cause| true_kinds.contains(&text(&cause["kind"]))), "{name}: {causes:#}");
}

#[track_caller]
fn assert_is_named(name: &str, specimen: &Specimen, causes: &Value) {
    assert_none_is_wrong(name, specimen, causes);
    let Some(&kind) = specimen.list("causes").unwrap().first() else { return };
    let cause =
        confirmed(causes).find(|cause| cause["kind"] == kind).unwrap_or_else(|| panic!("{name}: {causes:#}"));
    for expected in specimen.list("names").unwrap_or_default() {
        assert!(text(&cause["summary"]).contains(expected), "{name} lacks {expected}: {cause:#}");
    }
    assert_ne!(text(&cause["advice"]), "");
}

/// Runs the specimen as it is written.
fn explain(specimen: &Specimen, code: i32) -> Value {
    let args = [vec!["explain", "--json"], specimen.list("args").unwrap()].concat();
    specimen.sandbox.stressrun(&args).exits(code).json()
}

fn hunt_names_the_cause(name: &str, flags: &str) -> (Specimen, Value) {
    let specimen = Specimen::new(name, Twin::Buggy);
    let finding = specimen.hunt(&format!("{UNTIL_FOUND} {flags}")).exits(1).json()["findings"][0].clone();
    assert_is_named(name, &specimen, &finding["causes"]);
    (specimen, finding)
}

#[test]
fn a_jump_through_a_freed_block_is_a_use_after_free() {
    let source = "#include <stdlib.h>
        struct hook { long tags[4]; void (*run)(void); };
        void fire(struct hook *hook) { hook->run(); }
        int main(void) {
            struct hook *hook = malloc(sizeof *hook);
            free(hook);
            long *sizes = malloc(sizeof *hook);
            sizes[4] = 4096;
            fire(hook);
        }";
    let sandbox = Sandbox::new().with_program(source);
    let causes = &sandbox.stressrun(&["explain", "--json", "--", "./main"]).exits(1).json()["causes"];
    assert!(confirmed(causes).any(|it| it["kind"] == "use-after-free" && says(it, "fire")), "{causes:#}");
}

#[test]
fn failures_of_linking_and_loading_name_both_parties() {
    for name in [
        "global_symbol",
        "destructor_twice",
        "library_too_old",
        "two_openmp",
        "static_tls",
        "duplicate_type",
        "duplicate_descriptor",
    ] {
        let specimen = Specimen::new(name, Twin::Buggy);
        assert_is_named(name, &specimen, &explain(&specimen, 1)["causes"]);
    }
}

#[test]
fn a_clash_is_narrowed_to_the_guilty_symbol_and_the_files_stay_as_they_were() {
    let specimen = Specimen::new("global_symbol", Twin::Buggy);
    let library = || std::fs::read(specimen.sandbox.path().join("libvideo.so")).unwrap();
    let before = library();
    let causes = &explain(&specimen, 1)["causes"];
    assert!(says(causes, "default_table") && !says(causes, "log_level"), "{causes:#}");
    assert!(says(causes, "with an unchanged copy"), "{causes:#}");
    assert!(library() == before);
}

#[test]
fn a_clash_is_confirmed_where_mount_namespaces_are_refused() {
    // The limit holds in this user namespace alone. A machine that refuses even that needs no limit.
    const LIMITED: &str =
        r#"echo 0 >/proc/sys/user/max_mnt_namespaces && ! unshare --mount true && exec "$@""#;
    let specimen = Specimen::new("global_symbol", Twin::Buggy);
    let explanation = match specimen.sandbox.program("unshare", &["-Ur", "true"]).code {
        Some(0) => {
            let args =
                ["-Ur", "sh", "-c", LIMITED, "sh", support::BINARY, "explain", "--json", "--", "./main"];
            specimen.sandbox.program("unshare", &args).exits(1).json()
        }
        _ => explain(&specimen, 1),
    };
    assert_is_named("global_symbol", &specimen, &explanation["causes"]);
}

#[test]
fn sharing_that_is_harmless_or_meant_is_not_blamed() {
    for name in ["harmless_sharing", "weak_override"] {
        let explanation = explain(&Specimen::new(name, Twin::Buggy), 1);
        assert_eq!(items(&explanation["causes"]).len(), 0, "{name}: {explanation:#}");
    }
}

#[test]
fn a_run_and_its_saved_case_name_the_same_cause() {
    for name in ["destructor_twice_silent", "stale_read"] {
        let (specimen, finding) = hunt_names_the_cause(name, "");
        let case = text(&finding["minimal"]["case"]);
        assert_is_named(
            name,
            &specimen,
            &specimen.sandbox.stressrun(&["explain", "--json", case]).exits(1).json()["causes"],
        );
    }
}

#[test]
fn causes_that_need_a_factor_are_named() {
    // ARM's kernels randomize too few bits to reach the sign of an `int`.
    let layout = if IS_ARM { "layout_stack" } else { "layout_sign" };
    for name in ["overrun_write", "double_free", "uninitialized_field", layout, "hash_seed"] {
        hunt_names_the_cause(name, "");
    }
}

#[test]
fn what_can_be_seen_directly_is_named_without_shrinking() {
    hunt_names_the_cause("library_clash", "--no-shrink");
}

#[test]
fn a_seed_is_not_blamed_for_plain_chance() {
    let sandbox = Sandbox::new().with("coin.py", "import time\nassert time.time_ns() // 1000 % 5 < 2\n").with(
        "case.toml",
        "format = 1\n[target]\nscript = 'coin.py'\n[failure]\nkind = 'exception'\nending = 'exit status 1'\n",
    );
    // All 30 runs pass once in a trillion.
    let explanation = sandbox.stressrun(&["explain", "--json", "."]).exits(1).json();
    assert_eq!(items(&explanation["causes"]).len(), 0, "{explanation:#}");
}

/// The quickest of each kind. The nightly sweep has them all.
const VARIATIONS: [&str; 6] = [
    "gc_weak_cache",
    "signal_native_mutex",
    "short_pipe_read",
    "random_device_file",
    "busy_script",
    "ctypes_no_restype",
];

fn assert_is_named_and_replays(name: &str) {
    println!("hunting {name}");
    let (specimen, finding) = hunt_names_the_cause(name, "");
    let needs: Vec<_> = items(&finding["minimal"]["needs"]).iter().map(text).collect();
    assert!(
        specimen.list("needs").unwrap_or_default().iter().all(|it| needs.contains(it)),
        "{name}: {finding:#}"
    );
    specimen.sandbox.stressrun(&["replay", text(&finding["minimal"]["case"]), "-n", "6"]).exits(1);
}

#[test]
fn what_a_program_takes_for_granted_is_named() {
    VARIATIONS.into_iter().for_each(assert_is_named_and_replays);
}

#[test]
#[ignore = "takes minutes"]
fn all_that_a_program_takes_for_granted_is_named() {
    Specimen::names("variation").iter().for_each(|name| assert_is_named_and_replays(name));
}

#[test]
fn a_miss_says_what_was_left_out_and_what_cannot_be_varied() {
    let sandbox = Sandbox::new()
        .with_program("#include <stdlib.h>\n#include <time.h>\nint main(void) { srand(time(0)); }");
    let summary = sandbox.hunt("--iters 40 --", &["./main"]).exits(0).json();
    assert!(
        ["gc", "io", "random"].iter().all(|factor| !items(&summary["varied"]).iter().any(|it| it == factor))
    );
    assert!(says(&summary["notes"], "seeds `rand` with the time"), "{summary:#}");
}

#[test]
fn causes_among_threads_are_named() {
    for name in ["check_then_act", "exit_race", "lock_order"] {
        hunt_names_the_cause(name, "");
    }
}

#[test]
fn an_extension_for_another_python_is_suspected_and_not_confirmed_by_its_strings_alone() {
    let specimen = Specimen::new("abi_mismatch", Twin::Buggy);
    let cause = &explain(&specimen, 1)["causes"][0];
    assert!(
        cause["kind"] == "abi-mismatch" && says(cause, "tracer.so (tracer 1.0) was built for CPython 3.10"),
        "{cause:#}"
    );
    // The experiment needs a CPython 3.10, which not every machine has.
    assert_eq!(
        cause["confirmed"] == true,
        says(cause, "runs failed with the same file in CPython 3.10"),
        "{cause:#}"
    );
}

#[test]
fn an_illegal_instruction_is_decoded_under_emulation() {
    let (_, finding) = hunt_names_the_cause("illegal_instruction", "");
    assert_eq!(finding["minimal"]["needs"], serde_json::json!(["cpu"]));
    assert!(says(&finding["frames"], "libsimd.so"), "{finding:#}");
    assert!(
        says(&finding["causes"], &format!("the oldest model that passes is {}", MODELS[1])),
        "{finding:#}"
    );
}

#[test]
fn a_trap_is_not_taken_for_a_missing_cpu_feature() {
    let trap = if IS_ARM { "udf" } else { "ud2" };
    let sandbox = Sandbox::new().with_program(&format!(
        "int main(void) {{ __asm__(\"{trap} {}\"); }}",
        if IS_ARM { "0" } else { "" }
    ));
    let causes = &sandbox.stressrun(&["explain", "--json", "--", "./main"]).exits(1).json()["causes"];
    assert!(confirmed(causes).count() == 0 && says(causes, trap), "{causes:#}");
}

#[test]
fn a_cpu_that_cannot_be_emulated_is_refused_and_a_quiet_run_suggests_one() {
    let sandbox = Sandbox::new().with_program("int main(void) { return 0; }");
    assert!(
        sandbox
            .stressrun(&["--cpu", "Nahalem", "--", "./main"])
            .exits(2)
            .stderr
            .contains("no CPU model `Nahalem`")
    );
    let mut without_qemu = sandbox.command(support::BINARY, &["--cpu", MODELS[0], "--", "./main"]);
    let ran = support::Ran::from(without_qemu.env("PATH", sandbox.path()).output().unwrap());
    assert!(ran.exits(2).stderr.contains("qemu-user"));
    sandbox.stressrun(&["--iters", "20", "--cpu", &MODELS.join(",").to_uppercase(), "--", "./main"]).exits(0);
    assert!(sandbox.stressrun(&["--iters", "5", "--", "./main"]).exits(0).stdout.contains("with --cpu"));
}

#[test]
fn a_program_that_has_not_crashed_gets_its_hazards() {
    for (name, kind, word) in [
        ("unique_symbol", "symbol-clash", "wire::defaults"),
        ("destructor_twice_silent", "linked-twice", "address_map"),
    ] {
        let hazards = &explain(&Specimen::new(name, Twin::Buggy), 0)["hazards"];
        assert!(hazards[0]["kind"] == kind && says(&hazards[0], word), "{name}: {hazards:#}");
        assert_eq!(confirmed(hazards).count(), 0);
        assert!(!says(&explain(&Specimen::new(name, Twin::Fixed), 0)["hazards"], word), "{name}");
    }
}

#[test]
fn a_truncated_library_costs_only_its_own_evidence() {
    let specimen = Specimen::new("global_symbol", Twin::Buggy);
    // The loader needs no section table, which is at the end.
    let file =
        std::fs::File::options().write(true).open(specimen.sandbox.path().join("libvideo.so")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 500).unwrap();
    drop(file);
    let explanation = explain(&specimen, 1);
    assert_eq!(explanation["finding"]["signal"], "SIGSEGV");
    assert_none_is_wrong("global_symbol", &specimen, &explanation["causes"]);
    assert!(specimen.sandbox.stressrun(&["env", "--", "./main"]).exits(0).stdout.contains("libvideo.so"));
}

#[test]
#[ignore = "takes ten minutes"]
fn no_specimen_gets_a_wrong_confirmed_cause() {
    for name in ["basic", "heap", "race", "cause"].into_iter().flat_map(Specimen::names) {
        let specimen = Specimen::new(&name, Twin::Buggy);
        for finding in items(&specimen.hunt(UNTIL_FOUND).exits(1).json()["findings"]) {
            assert_none_is_wrong(&name, &specimen, &finding["causes"]);
        }
    }
}

#[test]
fn a_collection_that_only_takes_time_is_not_the_cause() {
    // A full collection walks all of these lists, which takes far longer than the deadline.
    let script = "import time
kept = [[] for _ in range(150_000)]
began = time.process_time()
work = 1
assert time.process_time() - began < 0.001
";
    let case = "format = 1
target.script = 'app.py'
[[plan.gc.collections]]
generation = 2
site = { module = '', offset = 4, point = 'line', thread = 'main' }
";
    let sandbox = Sandbox::new().with("app.py", script).with("case.toml", case);
    let summary = sandbox.stressrun(&["explain", "--json", "."]).json();
    let kinds: Vec<_> = items(&summary["causes"]).iter().map(|cause| text(&cause["kind"])).collect();
    assert_eq!(kinds, ["race"], "{summary:#}");
}
