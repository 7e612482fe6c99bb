//! Lets libFuzzer choose a target's plans. It uses only stressrun's public interface, so it can be
//! copied into another project's fuzz crate.

use std::cell::OnceCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::{env, fs};
use stressrun::{Runner, Target};

const COUNTERS: usize = 1 << 14;

/// The target is another process, whose coverage libFuzzer cannot see. What its trials show goes here.
// SAFETY: libFuzzer only clears and reads this section, between two inputs.
#[unsafe(link_section = "__libfuzzer_extra_counters")]
#[used]
static COVERAGE: [AtomicU8; COUNTERS] = [const { AtomicU8::new(0) }; COUNTERS];

/// Runs the plan that `bytes` choose. If it fails, this saves a case beside the artifact, and aborts.
pub fn run(bytes: &[u8], target: impl FnOnce() -> Target) {
    thread_local!(static RUNNER: OnceCell<Runner> = const { OnceCell::new() });
    RUNNER.with(|runner| {
        let start = || target().jobs(1).remember(beside_artifacts("sites.json")).runner();
        let runner = runner.get_or_init(|| start().unwrap_or_else(|error| quit(error)));
        let plan = runner.plan(bytes);
        let trial = runner.run(&plan).unwrap_or_else(|error| quit(error));
        for feature in trial.features() {
            COVERAGE[*feature as usize % COUNTERS].store(1, Ordering::Relaxed);
        }
        if let Some(finding) = trial.failure() {
            eprintln!("\n{finding}\n  under    {plan}");
            // `stressrun replay` looks for an artifact's case under this name.
            let artifact = beside_artifacts(&format!("crash-{}", sha1_smol::Sha1::from(bytes).digest()));
            match runner.save(&trial, artifact.with_added_extension("case")) {
                Ok(()) => eprintln!("  replay   stressrun replay {}\n", artifact.display()),
                Err(error) => eprintln!("cannot save the case: {error}"),
            }
            process::abort();
        }
    });
}

fn beside_artifacts(name: &str) -> PathBuf {
    let prefix = env::args().rev().find_map(|word| word.strip_prefix("-artifact_prefix=").map(String::from));
    (prefix.unwrap_or_default() + name).into()
}

/// For a fault that no input caused.
pub fn quit(problem: impl Display) -> ! {
    eprintln!("error: {problem}");
    process::exit(2)
}

/// Builds a program of targets/, and gives its folder. `STRESSRUN_TWIN=fixed` chooses the correct twin.
pub fn specimen(name: &str) -> PathBuf {
    let targets = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("targets");
    let made = Command::new("make").arg("-sC").arg(&targets).arg(name).status();
    if !made.is_ok_and(|status| status.success()) {
        quit(format!("`make -C targets {name}` failed"));
    }
    let twin = env::var("STRESSRUN_TWIN").unwrap_or_else(|_| "buggy".into());
    fs::canonicalize(targets.join("build").join(twin).join(name))
        .unwrap_or_else(|_| quit("STRESSRUN_TWIN must be buggy or fixed"))
}
