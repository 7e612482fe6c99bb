//! Python stacks, compared with the interpreter's own, in every version that is installed.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use super::support::Running;
use crate::exec::inspect::{Inspector, Process, PythonFrame};

fn interpreters() -> Vec<PathBuf> {
    let root = env::var_os("PYENV_ROOT").map(PathBuf::from);
    let root = root.or_else(|| Some(env::home_dir()?.join(".pyenv")));
    let versions = root.and_then(|root| fs::read_dir(root.join("versions")).ok());
    let versions = versions.into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin/python3"))
        .chain(["python3".into(), "/usr/bin/python3".into()])
        .filter(|python| is_supported(python))
        .collect()
}

fn is_supported(python: &Path) -> bool {
    let check = "import sys; assert sys.implementation.name == 'cpython' \
                 and (3, 8) <= sys.version_info < (3, 15) and 't' not in sys.abiflags";
    let output = Command::new(python).args(["-ISc", check]).output();
    output.is_ok_and(|output| output.status.success())
}

#[test]
fn stacks_match_the_interpreters_own() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("stacks.py");
    fs::write(&script, include_str!("stacks.py")).unwrap();
    let interpreters = interpreters();
    assert!(!interpreters.is_empty(), "the tests need CPython 3.8 to 3.14");
    let mut inspector = Inspector::default();
    for python in interpreters {
        let mut command = Command::new(&python);
        command.arg("-IS").arg(&script);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = Running(command.spawn().unwrap());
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
