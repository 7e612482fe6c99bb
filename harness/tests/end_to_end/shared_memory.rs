//! A trial that is cut short leaves nothing in `/dev/shm`, and nothing else is removed from there.

use crate::support::Sandbox;
use std::path::Path;

/// The names that trials have appended to the file `names`, and those of them that still exist.
fn made_and_left(sandbox: &Sandbox) -> (usize, Vec<String>) {
    let names = sandbox.read("names");
    let left = names.lines().filter(|name| std::fs::remove_file(Path::new("/dev/shm").join(name)).is_ok());
    (names.lines().count(), left.map(String::from).collect())
}

const MULTIPROCESSING: &str = r#"
import multiprocessing, os, sys
from multiprocessing.shared_memory import SharedMemory
def work():
    global lock, memory
    lock, memory = multiprocessing.get_context("spawn").Lock(), SharedMemory(create=True, size=8)
    with open("names", "a") as names:
        names.write(f"sem.{lock._semlock.name[1:]}\n{memory.name}\n")
    os._exit(0)
work()
"#;

#[test]
fn python_removes_what_a_trial_without_a_shutdown_left() {
    let sandbox = Sandbox::new().with("app.py", MULTIPROCESSING);
    sandbox.hunt("--iters 6 --vary timing", &["app.py"]).exits(0);
    let (made, left) = made_and_left(&sandbox);
    assert!(made >= 12 && left.is_empty(), "{left:?} are left of {made}");
}

/// Opens the semaphore that it is given, creates one, registers as OpenMP does, and deadlocks.
const HANGING: &str = r#"
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int argc, char **argv) {
    char own[64], openmp[64];
    sprintf(own, "stressrun-test-%d", getpid());
    sprintf(openmp, "__KMP_REGISTERED_LIB_%d_%d", getpid(), getuid());
    if (!sem_open(argv[1], 0) || !sem_open(own, O_CREAT, 0600, 0)) return 1;
    close(shm_open(openmp, O_CREAT | O_RDWR, 0600));
    dprintf(open("names", O_CREAT | O_WRONLY | O_APPEND, 0600), "sem.%s\n%s\n", own, openmp);
    sem_t never;
    sem_init(&never, 0, 0);
    return sem_wait(&never);
}"#;

#[test]
fn a_killed_trial_loses_only_the_files_that_it_created() {
    let foreign = tempfile::Builder::new().prefix("sem.").tempfile_in("/dev/shm").unwrap();
    foreign.as_file().set_len(size_of::<libc::sem_t>() as u64).unwrap();
    let name = &foreign.path().to_str().unwrap()["/dev/shm/sem.".len()..];
    let sandbox = Sandbox::new().with_program(HANGING);
    let summary = sandbox.hunt("--iters 4 --vary none --no-shrink", &["--", "./main", name]).exits(1).json();
    assert_eq!(summary["findings"][0]["title"], "deadlock");
    let (made, left) = made_and_left(&sandbox);
    assert!(made >= 8 && left.is_empty(), "{left:?} are left of {made}");
    assert!(foreign.path().exists());
}
