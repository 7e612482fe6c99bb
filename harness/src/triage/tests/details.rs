//! Unrelated failures in one place get different signatures, and one failure always gets the same.

use super::*;

/// Each group holds the outputs of one bug.
fn assert_groups(groups: &[&[&str]], judge: impl Fn(&str) -> Failure) {
    let all = || groups.iter().enumerate().flat_map(|(bug, texts)| texts.iter().map(move |text| (bug, text)));
    for (bug, text) in all() {
        for (other_bug, other_text) in all() {
            let (ours, theirs) = (judge(text).signature, judge(other_text).signature);
            let is_same = bug == other_bug;
            assert_eq!((ours == theirs, ours.matches(&theirs)), (is_same, is_same), "{ours:?}\n{theirs:?}");
        }
    }
}

#[test]
fn aborts_in_one_function_are_told_apart_by_what_failed() {
    let groups: [&[&str]; 6] = [
        &["a: a.c:7: load: Assertion `n == 1' failed.", "b: /src/a.c:9: load: Assertion `n == 1' failed."],
        &["a: a.c:8: load: Assertion `n == 2' failed."],
        &[
            "terminate called after throwing an instance of 'std::out_of_range'\n  what():  no key ab",
            "terminate called after throwing an instance of 'std::out_of_range'\n  what():  no key cd",
        ],
        &["terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc"],
        &[
            "F0102 10:11:12.131415 77 a.cc:12] Check failed: used <= size() (9 vs. 8) for ann",
            "F0304 11:12:13.141516 78 a.cc:14] Check failed: used <= size() (19 vs. 16) for bob",
        ],
        &[
            "a.cc:3] Check failed: it != map.end() no user ann",
            "a.cc:3] Check failed: it != map.end() no user bob",
        ],
    ];
    assert_groups(&groups, |stderr| aborted(&["abort", "load", "main"], stderr));
}

#[test]
fn exits_are_told_apart_by_the_check_that_failed() {
    let groups: [&[&str]; 8] = [
        &["CHECK(n == 1) failed: got 3", "a.c:9: CHECK(n == 1) failed: got 4\nbye"],
        &["CHECK(n == 2) failed: got 3"],
        &["CHECK head != tail failed at a.c:3", "[12:00:01] CHECK head != tail failed at a.c:5"],
        &["CHECK failed: queue is empty after 3 ms", "CHECK failed: queue is empty after 4.5 ms"],
        &["CHECK failed: queue is full [1, 2]", "CHECK failed: queue is full [7]"],
        &["check failed: cannot open /tmp/abc/x", "check failed: cannot open 'y'"],
        &["CHECK failed at a.c:3: a < b", "CHECK failed at a.c:4: a < b"],
        &["CHECK failed at a.c:3: a > b"],
    ];
    assert_groups(&groups, |stderr| exit(1, stderr));
}

#[test]
fn output_of_no_known_form_gives_no_detail() {
    assert_eq!(exit(1, "lost the update of ann").signature.detail, None);
    let glibc =
        "a: pthread_mutex_lock.c:94: ___pthread_mutex_lock: Assertion `mutex->__data.__owner == 0' failed.";
    assert_eq!(aborted(&["load"], glibc).signature.detail, None);
}

#[test]
fn exceptions_in_one_function_are_told_apart_by_their_statement() {
    let groups: [&[&str]; 2] = [
        &["return table[key]", "return table[ key ]  # may be missing"],
        &["raise KeyError('k')", "if not ready: raise KeyError(\"k\")"],
    ];
    assert_groups(&groups, |line| exit(1, &TRACEBACK.replace("return table[key]", line)));
}

#[test]
fn a_shrunk_module_is_read_in_place_of_the_file_on_disk() {
    let modules = [("lib.py".into(), "def load():\n    return table[key]\n".into())].into();
    let script = Script { path: "/a/app.py".into(), rewritten: Some(modules), ..Script::default() };
    let target = Target { program: Program::Script(script), ..target() };
    // The interpreter quotes line 2 of the file on disk.
    let stderr = TRACEBACK.replace("line 9", "line 2").replace("return table[key]", "import os");
    let output = Output { stderr, ..Output::default() };
    let mut outcome = Outcome { end: End::Exit(1), output, ..Outcome::default() };
    let Verdict::Fail(failure) = Triage::default().judge(&target, &Plan::default(), &mut outcome) else {
        panic!("an exception is a failure")
    };
    assert_eq!(failure.signature, exit(1, TRACEBACK).signature);
}

#[test]
fn a_stored_signature_without_a_detail_still_matches() {
    let stored = r#"{"kind":"crash","ending":"SIGABRT","place":"load < main"}"#;
    let signature: Signature = serde_json::from_str(stored).unwrap();
    let found = aborted(&["load", "main"], "a: a.c:7: load: Assertion `n' failed.").signature;
    assert!(found.detail.is_some() && found.matches(&signature) && signature.matches(&found));
    assert_eq!(serde_json::to_string(&signature).unwrap(), stored);
}
