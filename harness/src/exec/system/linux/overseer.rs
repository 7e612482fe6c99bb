//! What `/proc` adds to the portable back end where only ptrace is refused.

use super::descendants::Task;
use super::{cleanup, deadlock, descendants, proc, startup};
use crate::exec::portable::{Oversee, Scene};
use std::collections::BTreeSet;
use std::path::Path;

pub struct Overseer;

impl Oversee for Overseer {
    fn begin(&self) -> bool {
        // An orphan that went to another parent could wake a trial unseen.
        let is_possible =
            Path::new("/proc/self/fd").exists() && nix::sys::prctl::set_child_subreaper(true).is_ok();
        is_possible.then(startup::close_inherited).is_some()
    }

    fn is_deadlocked(&self, &Scene { root, snapshots, outputs, suite, is_overdue }: &Scene) -> bool {
        let look = || {
            deadlock::look(&descendants::tasks(root, snapshots), &BTreeSet::new(), snapshots, &outputs, suite)
        };
        let is_stuck = |all: &[(Task, proc::Status)]| {
            let live = || all.iter().filter(|(_, status)| status.state != b'Z');
            // Only a tracer can see an alarm, so a handler is taken for one. One with no handler would end a child, and so
            // wake its parent.
            live().any(|(task, _)| task.process == root)
                && !live().any(|(_, status)| status.catches(libc::SIGALRM))
                && (is_overdue || live().all(|(task, _)| task.process == root))
        };
        look().is_some_and(|first| is_stuck(&first) && look() == Some(first))
    }

    fn end_all_but(&self, snapshots: &[i32]) {
        cleanup::end_all_but(snapshots);
    }
}
