//! Finds and ends the processes of a trial.
//!
//! The supervisor is a subreaper, so a process whose parent has died becomes the supervisor's own child,
//! even if it has left its session. Nobody else can reap those children, so their IDs cannot be reused and
//! are safe to kill.

use super::proc;
use super::ptrace::{self, Resume, Status};
use std::time::Duration;

/// A thread, and the process that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub process: i32,
    pub tid: i32,
}

fn own_children(spared: &[i32]) -> Vec<i32> {
    let own = std::process::id() as i32;
    let mut children = proc::children(own, own);
    children.retain(|child| !spared.contains(child));
    children
}

/// Lists every thread of a trial: those of its first process `root`, then those of its orphans and of all
/// their descendants. The `snapshots` are no part of the trial.
pub fn tasks(root: i32, snapshots: &[i32]) -> Vec<Task> {
    let mut processes = vec![root];
    processes.extend(own_children(snapshots).into_iter().filter(|&child| child != root));
    tasks_from(processes)
}

/// Lists every descendant but the `spared` children and their own descendants.
pub fn processes(spared: &[i32]) -> Vec<i32> {
    main_threads(&tasks_from(own_children(spared)))
}

/// The processes that these threads belong to.
pub fn main_threads(tasks: &[Task]) -> Vec<i32> {
    tasks.iter().filter(|task| task.tid == task.process).map(|task| task.process).collect()
}

fn tasks_from(mut processes: Vec<i32>) -> Vec<Task> {
    let mut tasks = Vec::new();
    let mut next = 0;
    while let Some(&process) = processes.get(next) {
        for tid in proc::threads(process) {
            tasks.push(Task { process, tid });
            processes.extend(proc::children(process, tid));
        }
        next += 1;
    }
    tasks
}

pub fn kill_group(pid: i32) {
    // A fork's ID is reported by its snapshot, which may be broken. To `kill`, 0 and -1 mean whole groups
    // of unrelated processes.
    if pid <= 1 {
        return;
    }
    ptrace::kill(-pid, libc::SIGKILL);
    ptrace::kill(pid, libc::SIGKILL);
}

/// Kills every descendant, except the `spared` children and their own descendants, and waits for them to
/// end.
pub fn end_all_but(spared: &[i32]) {
    /// Each round sleeps 40 µs longer than the last, so these add up to about five seconds. A process that
    /// is still in an uninterruptible sleep then is left to the next call.
    const MAX_ROUNDS: u32 = 500;
    for round in 0..MAX_ROUNDS {
        let children = own_children(spared);
        if children.is_empty() {
            return;
        }
        children.into_iter().for_each(kill_group);
        std::thread::sleep(Duration::from_micros(40) * round);
        reap();
    }
}

/// Reaps the processes that have ended, and resumes the tracees that have stopped, such as a snapshot's
/// threads.
pub fn reap() {
    while let Some((tid, status)) = ptrace::poll_status() {
        match status {
            Status::Exited(_) | Status::Killed(_) => {}
            Status::Signal(signal) => ptrace::resume(tid, Resume::Run, signal),
            _ => ptrace::resume(tid, Resume::Run, 0),
        }
    }
}
