//! A wait on a semaphore is a deadlock only if no process outside the trial could post it.

use crate::support::{self, Sandbox, items, text};

/// Waits on a named semaphore, which `unlink` first makes nameless. `holder` keeps a semaphore in a
/// file that never had a name, and `guest` waits on that one.
const SOURCE: &str = r#"
#define _GNU_SOURCE
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
sem_t *map(int fd) { return mmap(0, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0); }
int main(int argc, char **argv) {
    if (!strcmp(argv[2], "holder")) {
        dup2(memfd_create("semaphore", 0), 9);
        ftruncate(9, sizeof(sem_t));
        sem_init(map(9), 1, 0);
        char path[64];
        sprintf(path, "/proc/%d/fd/9", getpid());
        symlink(path, "ready");
        return getchar() != EOF;
    }
    if (!strcmp(argv[2], "guest")) return sem_wait(map(open("ready", O_RDWR)));
    sem_t *semaphore = sem_open(argv[1], O_CREAT, 0600, 0);
    if (!strcmp(argv[2], "unlink")) sem_unlink(argv[1]);
    return sem_wait(semaphore);
}"#;

/// How the first trial ends. Nobody posts, so a wait that is no deadlock runs into the time limit.
fn ending(sandbox: &Sandbox, role: &str, timeout: &str) -> String {
    let flags = format!("--iters 1 --jobs 1 --vary none --no-shrink --out run --timeout {timeout}");
    let summary = sandbox.hunt(&flags, &["--", "./main", &name(sandbox), role]).json();
    _ = std::fs::remove_file(format!("/dev/shm/sem.{}", name(sandbox)));
    assert_eq!(items(&summary["findings"]).len(), 1, "{summary}");
    text(&summary["findings"][0]["title"]).into()
}

fn name(sandbox: &Sandbox) -> String {
    format!("stressrun-test{}", sandbox.path().file_name().unwrap().display())
}

#[test]
fn a_wait_on_a_semaphore_that_has_a_name_is_no_deadlock() {
    assert_eq!(ending(&Sandbox::new().with_program(SOURCE), "waiter", "0.2s"), "timeout");
}

#[test]
fn a_wait_on_a_semaphore_that_nobody_else_can_reach_is_a_deadlock() {
    assert_eq!(ending(&Sandbox::new().with_program(SOURCE), "unlink", "1m"), "deadlock");
}

#[test]
fn a_wait_on_a_nameless_semaphore_that_another_process_holds_is_no_deadlock() {
    let sandbox = Sandbox::new().with_program(SOURCE);
    let mut holder = sandbox.command("./main", &[&name(&sandbox), "holder"]);
    let mut holder = holder.stdin(std::process::Stdio::piped()).spawn().unwrap();
    support::wait_until(|| sandbox.path().join("ready").exists());
    let title = ending(&sandbox, "guest", "0.2s");
    drop(holder.stdin.take());
    assert!(holder.wait().unwrap().success());
    assert_eq!(title, "timeout");
}
