//! Finds and ends the processes of a trial.
//!
//! The supervisor is a subreaper, so whatever leaves its parent or its session turns up among the
//! supervisor's own children. Those cannot be reaped by anyone else, so their IDs are safe to kill.

use super::procfs;
use super::ptrace::{self, Resume, Status};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub process: i32,
    pub tid: i32,
}

fn own_children(spared: &[i32]) -> Vec<i32> {
    let own = std::process::id() as i32;
    let mut children = procfs::children(own, own);
    children.retain(|child| !spared.contains(child));
    children
}

/// Every thread of `root`, of the orphans, and of all below them. The root's come first.
pub fn tasks(root: i32, snapshots: &[i32]) -> Vec<Task> {
    let mut processes = vec![root];
    processes.extend(own_children(snapshots).into_iter().filter(|&child| child != root));
    let mut tasks = Vec::new();
    let mut next = 0;
    while let Some(&process) = processes.get(next) {
        for tid in procfs::threads(process) {
            tasks.push(Task { process, tid });
            processes.extend(procfs::children(process, tid));
        }
        next += 1;
    }
    tasks
}

pub fn kill_group(pid: i32) {
    // A snapshot names its forks, and to `kill` these numbers would mean every process.
    if pid <= 1 {
        return;
    }
    ptrace::kill(-pid, libc::SIGKILL);
    ptrace::kill(pid, libc::SIGKILL);
}

/// Returns when no descendant is left but the spared children and what is below them.
pub fn end_all_but(spared: &[i32]) {
    /// A process in an uninterruptible sleep is left to the next sweep.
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

/// Collects the dead, and lets the threads of snapshots go on.
pub fn reap() {
    while let Some((tid, status)) = ptrace::poll_status() {
        match status {
            Status::Exited(_) | Status::Killed(_) => {}
            Status::Signal(signal) => ptrace::resume(tid, Resume::Run, signal),
            _ => ptrace::resume(tid, Resume::Run, 0),
        }
    }
}
