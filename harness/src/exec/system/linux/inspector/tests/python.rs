//! Python stacks, compared with the interpreter's own, in each version under test.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::support::Running;
use crate::exec::inspect::PythonFrame;
use crate::exec::system::linux::inspector::{Inspector, Process};
use crate::target::outline::test_interpreters;

#[test]
fn stacks_match_the_interpreters_own() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("stacks.py");
    fs::write(&script, include_str!("stacks.py")).unwrap();
    let mut inspector = Inspector::default();
    for python in test_interpreters() {
        let mut command = Command::new(&python);
        command.arg("-IS").arg(&script);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = Running(command.spawn().unwrap_or_else(|error| panic!("{python:?}: {error}")));
        let mut output = BufReader::new(child.0.stdout.take().unwrap()).lines();
        let expected: HashMap<u64, Vec<PythonFrame>> =
            serde_json::from_str(&output.next().unwrap().unwrap()).unwrap();

        let process = Process::open(child.0.id() as i32).unwrap();
        // The second reading starts from the offsets that the first one found.
        for _ in 0..2 {
            let threads = inspector.python_stacks(&process).into_iter();
            let found: HashMap<_, _> = threads.map(|t| (t.pthread, t.frames)).collect();
            assert_eq!(found, expected, "{}", python.display());
        }
    }
}
