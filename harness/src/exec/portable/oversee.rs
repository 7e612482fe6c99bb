//! What a system may add to the portable back end if it can list a process's descendants and say what they wait for.

use crate::target::suite::Suite;

pub trait Oversee {
    /// Is called in the guardian and then in the supervisor, and returns whether the rest can work here.
    fn begin(&self) -> bool;

    /// Whether every thread of a trial waits, with no time limit, for something that only another of them could do.
    fn is_deadlocked(&self, scene: &Scene) -> bool;

    /// Ends and reaps every descendant of the supervisor but these children and their own descendants.
    fn end_all_but(&self, snapshots: &[i32]);
}

/// A running trial.
pub struct Scene<'a> {
    pub root: i32,
    /// They are no part of it.
    pub snapshots: &'a [i32],
    /// The inodes of the pipes that the supervisor reads.
    pub outputs: [u64; 2],
    pub suite: Option<&'a Suite>,
    /// Whether other trials have ended by themselves, and far sooner.
    pub is_overdue: bool,
}
