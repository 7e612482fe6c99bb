//! Ends a trial's processes without leaving their files in `/dev/shm`.
//!
//! A program that is killed, or a fork that skips shutdown, cannot remove what it has put there. Other
//! programs use the folder at the same time, so a file is removed only on proof that it is the trial's.

use super::ptrace::{self, Resume};
use super::{descendants, proc};
use nix::sys::stat::makedev;
use procfs::process::{MMapPath, MemoryMap};
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::time::{Duration, Instant};

/// How long a resource tracker gets to finish. It may first have to start a Python interpreter, which
/// takes a fraction of this even on a busy machine.
const TRACKER_PATIENCE: Duration = Duration::from_secs(5);

/// Ends every descendant but the `spared` children and their own descendants.
pub fn end_all_but(spared: &[i32]) {
    let began = Instant::now();
    loop {
        let processes = descendants::processes(spared);
        if processes.is_empty() {
            return;
        } else if !kill(&processes, spared) || began.elapsed() > TRACKER_PATIENCE {
            return descendants::end_all_but(spared);
        }
        // Sleeping for a share of the time so far keeps both the delay and the number of polls small.
        std::thread::sleep(began.elapsed() / 8);
        descendants::reap();
    }
}

/// Kills a running trial, whose first process is `root`, without waiting for it to end.
pub fn cut_short(root: i32, snapshots: &[i32]) {
    let mut processes = descendants::main_threads(&descendants::tasks(root, snapshots));
    // A fork's ID is reported by its snapshot, which may be broken and name an unrelated process.
    let own: BTreeSet<_> = descendants::processes(&[]).into_iter().collect();
    processes.retain(|pid| own.contains(pid));
    let has_tracker = kill(&processes, snapshots);
    if own.contains(&root) {
        // The process group may hold the resource tracker, which must live to do its work.
        if has_tracker { ptrace::kill(root, libc::SIGKILL) } else { descendants::kill_group(root) }
    }
}

/// Kills these processes of a trial and removes their files, but lets resource trackers run on. Returns
/// whether there is one.
fn kill(processes: &[i32], snapshots: &[i32]) -> bool {
    let (trackers, doomed): (Vec<i32>, Vec<i32>) = processes.iter().partition(|&&pid| may_be_tracker(pid));
    // They are stopped first, so that none creates a file after its mappings have been read.
    doomed.iter().for_each(|&pid| ptrace::kill(pid, libc::SIGSTOP));
    let mut created = semaphores_created_by(&doomed);
    if !created.is_empty() {
        // A fork inherits its snapshot's semaphores, which later forks still need.
        created = &created - &semaphores_created_by(snapshots);
    }
    for pid in doomed {
        ptrace::kill(pid, libc::SIGKILL);
        remove_openmp_registration(pid);
    }
    remove_semaphores(&created);
    // The tracer may be holding one in a pause.
    trackers.iter().for_each(|&pid| ptrace::resume(pid, Resume::Run, 0));
    !trackers.is_empty()
}

/// Whether this is the resource tracker of Python's `multiprocessing` or of loky. Once the program's other
/// processes are gone, it removes the semaphores and the shared memory that they left, and exits.
fn may_be_tracker(pid: i32) -> bool {
    let is_its_code =
        |word: &str| word.starts_with("from ") && word.contains(".resource_tracker import main");
    match proc::read(pid, "cmdline").as_deref() {
        // A process has no arguments for a moment during `exec`, so it is too early to tell. One whose
        // main thread has exited has none either.
        Some("") => proc::Status::of(pid).is_some_and(|status| status.state != b'Z'),
        Some(words) => words.split('\0').any(is_its_code),
        None => false,
    }
}

/// The device and inode of each named semaphore that these processes created and still have open.
///
/// glibc's `sem_open` maps a new semaphore under a temporary name, which it then deletes. A process that
/// opens an existing one maps it under its real name.
fn semaphores_created_by(processes: &[i32]) -> BTreeSet<(u64, u64)> {
    let is_new_semaphore = |mapping: &MemoryMap| {
        let MMapPath::Path(path) = &mapping.pathname else { return false };
        path.to_str().is_some_and(|path| path.starts_with("/dev/shm/sem.") && path.ends_with(" (deleted)"))
    };
    let mappings = processes.iter().filter_map(|&pid| proc::mappings(pid, "maps")).flatten();
    mappings
        .filter(is_new_semaphore)
        .map(|it| (makedev(it.dev.0 as u64, it.dev.1 as u64), it.inode))
        .collect()
}

fn remove_semaphores(files: &BTreeSet<(u64, u64)>) {
    if files.is_empty() {
        return;
    }
    let Ok(device) = fs::metadata("/dev/shm").map(|folder| folder.dev()) else { return };
    for entry in fs::read_dir("/dev/shm").into_iter().flatten().flatten() {
        if files.contains(&(device, entry.ino())) {
            _ = fs::remove_file(entry.path());
        }
    }
}

/// Removes the file by which LLVM's and Intel's OpenMP runtimes notice a second copy in a process, which
/// must have ended or been killed. Its name holds the process's ID, and in newer versions the user's too.
pub fn remove_openmp_registration(pid: i32) {
    let path = format!("/dev/shm/__KMP_REGISTERED_LIB_{pid}");
    _ = fs::remove_file(format!("{path}_{}", nix::unistd::getuid()));
    _ = fs::remove_file(path);
}
