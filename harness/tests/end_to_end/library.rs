//! The public interface, used as another crate would.

use crate::support::{Sandbox, Specimen, Twin, number};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};
use std::time::Duration;
use stressrun::{Factor, Target};

#[test]
#[ignore = "it is a target"]
fn reads_a_freed_block() {
    // Or an optimized build leaves out the sevens, and fails with no help.
    let block = std::hint::black_box(vec![7_u8; 64]);
    let inside = &raw const block[40];
    drop(block);
    // SAFETY: none. This is the bug, and glibc's allocator hides it.
    #[allow(unsafe_code)]
    let byte = unsafe { inside.read_volatile() };
    assert_eq!(byte, 7);
}

#[test]
fn a_test_finds_the_bug_in_another() {
    let target =
        Target::test("library::reads_a_freed_block").vary([Factor::Alloc]).time(Duration::from_secs(240));
    let report = target.max_failures(1).run().unwrap();
    assert_eq!(report.as_written().failures, 0);
    let panic = std::panic::catch_unwind(|| report.assert_passes()).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains(report.findings()[0].id()));
}

#[test]
fn a_target_that_would_test_nothing_is_an_error() {
    let error = |target: Target| target.run().unwrap_err().to_string();
    assert!(error(Target::test("no_such_test")).contains("no test is named"));
    assert!(
        error(Target::test("library::a_target_that_would_test_nothing_is_an_error"))
            .contains("the running test")
    );
    assert!(error(Target::command(["true"]).iters(0)).contains("above zero"));
    assert!(error(Target::command(["./absent"])).contains("cannot find"));
    assert!(stressrun::check(Sandbox::new().path()).unwrap_err().to_string().contains("no case"));
}

#[test]
fn a_property_test_shrinks_to_the_factor_that_matters_and_its_trial_becomes_a_case() {
    let sandbox = Sandbox::new().with("job.sh", "[ \"$MODE\" != bad ] || kill -SEGV $$");
    let target = Target::command(["sh", "job.sh"]).folder(sandbox.path()).env("MODE", ["good", "bad"]);
    let runner = target.runner().unwrap();
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&runner.plans(), |plan| match runner.run(&plan)?.failure() {
        Some(finding) => Err(TestCaseError::fail(finding.to_string())),
        None => Ok(()),
    });
    let Err(TestError::Fail(_, plan)) = result else { panic!("{result:?}") };
    assert_eq!(plan.to_string(), "MODE=bad");

    assert!(runner.save(&runner.run(&plan).unwrap(), sandbox.path()).is_err(), "it holds the user's files");
    runner.save(&runner.run(&plan).unwrap(), sandbox.path().join("crash-1.case")).unwrap();
    let replay = sandbox.with("crash-1", "");
    assert_eq!(
        number(&replay.stressrun(&["replay", "crash-1", "--json", "-n", "5"]).exits(1).json()["matching"]),
        5
    );
    assert!(!stressrun::check(replay.path()).unwrap().passes());
}

#[test]
fn bytes_keep_their_plan_in_the_next_runner_and_trials_give_coverage() {
    let specimen = Specimen::new("check_then_act", Twin::Fixed);
    let folder = specimen.sandbox.path();
    let target = Target::command(["./main"]).folder(folder).remember(folder.join("sites.json"));
    let [first, second] = [(); 2].map(|()| target.runner().unwrap());
    assert_eq!(first.plan(&[]).to_string(), "as written");
    let mut features = std::collections::HashSet::new();
    for seed in 0..60 {
        let bytes = vec![seed; usize::from(seed % 9) + 1];
        assert_eq!(first.plan(&bytes).to_string(), second.plan(&bytes).to_string());
        let trial = first.run(&first.plan(&bytes)).unwrap();
        assert!(trial.failure().is_none());
        features.extend(trial.features().to_vec());
    }
    assert!(features.len() >= 8, "{}", features.len());
}
