//! Outcomes get the right verdict, and failures the right signature.

mod details;

use super::*;
use crate::target::{Program, Rules, Script};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn target() -> Target {
    let program = Program::Command { executable: "main".into(), words: Vec::new() };
    Target { program, steps: Vec::new(), folder: "/".into(), rules: Rules::default(), obstacle: None }
}

fn failure(triage: &mut Triage, end: End, crashes: Vec<Crash>, stderr: &str) -> Option<Failure> {
    let output = Output { stderr: stderr.into(), ..Output::default() };
    let mut outcome = Outcome { end, crashes, output, watched: true, ..Outcome::default() };
    if let Verdict::Fail(failure) = triage.judge(&target(), &Plan::default(), &mut outcome) {
        Some(*failure)
    } else {
        None
    }
}

fn exit(code: i32, stderr: &str) -> Failure {
    failure(&mut Triage::default(), End::Exit(code), Vec::new(), stderr).unwrap()
}

fn abort(functions: &[&str]) -> Crash {
    let frame =
        |name: &&str| Frame { module: "main".into(), function: Some((*name).into()), ..Frame::default() };
    let threads = vec![Thread { frames: functions.iter().map(frame).collect(), ..Thread::default() }];
    Crash { signal: libc::SIGABRT, threads, ..Crash::default() }
}

fn aborted(functions: &[&str], stderr: &str) -> Failure {
    failure(&mut Triage::default(), End::Signal(libc::SIGABRT), vec![abort(functions)], stderr).unwrap()
}

const TRACEBACK: &str = "Traceback (most recent call last):
  File \"/a/app.py\", line 3, in <module>
    load()
  File \"/a/lib.py\", line 9, in load
    return table[key]
KeyError: 'k'
";

#[test]
fn a_signature_skips_the_frames_that_report_a_failure() {
    let signature = |functions| aborted(functions, "").signature;
    let expected = signature(&["load", "main"]);
    assert_eq!(
        signature(&["raise", "abort", "__cxa_throw", "operator delete(void*)", "load", "main"]),
        expected
    );
    assert!(!signature(&["abort", "save", "main"]).matches(&expected));
}

#[test]
fn heap_damage_is_one_failure_wherever_glibc_notices_it() {
    let first = aborted(&["free", "load"], "free(): invalid pointer\n");
    assert!(first.is_heap_damage());
    assert_eq!(first.signature, aborted(&["malloc", "save"], "corrupted size vs. prev_size\n").signature);
}

#[test]
fn last_words_are_found_among_other_output() {
    let stderr = "terminate called after throwing an instance of 'E'\n  what():  boom\ngoodbye\n";
    assert!(aborted(&["load"], stderr).last_words.unwrap().ends_with("'E'; what():  boom"));
}

#[test]
fn an_uncaught_exception_has_its_name_and_stack() {
    let failure = exit(1, TRACEBACK);
    assert_eq!((failure.kind(), failure.title.as_str()), (Kind::Exception, "KeyError"));
    assert_eq!(failure.python().iter().map(|frame| frame.line).collect::<Vec<_>>(), [9, 3]);
    assert_eq!(failure.signature, exit(1, &TRACEBACK.replace("'k'", "'j'").replace("/a/", "/b/")).signature);
}

#[test]
fn another_threads_traceback_is_not_why_the_program_ended() {
    assert_eq!(exit(1, &format!("Exception in thread Thread-1:\n{TRACEBACK}")).kind(), Kind::Exit);
}

#[test]
fn a_panic_is_told_by_its_place_and_not_by_its_thread() {
    let panic = |thread, line| {
        exit(101, &format!("thread {thread} panicked at src/a.rs:{line}:5:\nboom\n")).signature
    };
    assert_eq!(panic("'main' (17)", 3), panic("'worker' (18)", 3));
    assert_ne!(panic("'main' (17)", 3), panic("'main' (17)", 4));
}

#[test]
fn a_sanitizer_report_is_a_crash_with_a_stack() {
    let report = "==1==ERROR: AddressSanitizer: heap-use-after-free on address 0x60\n    \
        #0 0x55 in load /a/main.c:7\n    #1 0x56 in main /a/main.c:12\n\n\
        SUMMARY: AddressSanitizer: heap-use-after-free /a/main.c:7 in load\n";
    let failure = exit(1, report);
    assert_eq!(
        (failure.kind(), failure.title.as_str()),
        (Kind::Crash, "AddressSanitizer: heap-use-after-free")
    );
    assert_eq!(failure.frames().iter().map(|frame| frame.line).collect::<Vec<_>>(), [Some(7), Some(12)]);
}

#[test]
fn a_child_crash_counts_unless_the_target_is_known_to_survive_it() {
    let (mut triage, child) =
        (Triage::default(), || vec![Crash { in_child: true, ..abort(&["death_test"]) }]);
    assert_eq!(failure(&mut triage, End::Exit(1), child(), "").unwrap().kind(), Kind::Crash);
    assert!(failure(&mut triage, End::Exit(0), child(), "").is_none());
    assert_eq!(failure(&mut triage, End::Exit(1), child(), "").unwrap().kind(), Kind::Exit);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_traceback_with_any_damage_is_still_a_failure(cut in 0..TRACEBACK.len(), noise in "\\PC{0,40}\n?") {
        let failure = exit(1, &format!("{}{noise}{}", &TRACEBACK[..cut], &TRACEBACK[cut..]));
        prop_assert!(matches!(failure.kind(), Kind::Exception | Kind::Exit));
    }
}
