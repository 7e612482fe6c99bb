//! Ends a trial that is sure to hang: each of its threads waits for ever, or spins for ever.

use super::Watch;
use crate::exec::End;
use crate::exec::request::Tracing;
use crate::exec::supervisor::snapshot::Server;
use crate::exec::system::linux::descendants::Task;
use crate::exec::system::linux::examination::Examination;
use crate::exec::system::linux::{capture, deadlock, proc, ptrace, spin};
use itertools::Itertools;
use std::time::{Duration, Instant};

/// After this long, an alarm that is far off is looked at again, since the program may have cancelled it.
const LONGEST_ALARM: Duration = Duration::from_secs(1);

/// That test stops threads for some milliseconds, so only a trial that is far behind its peers gets it.
pub(super) fn first_test_for_loops(slowest: Option<Duration>) -> Duration {
    slowest.map_or(Duration::from_millis(100), |slowest| 2 * slowest + Duration::from_millis(40))
}

impl Watch<'_> {
    pub(super) fn look_for_hang(&mut self, tasks: &[Task]) {
        if Instant::now() < self.alarm_at || self.end.is_some() {
            return;
        }
        let mut examination = Examination::default();
        let has_live_thread = |all: &Vec<(Task, proc::Status)>| all.iter().any(|(_, it)| it.state != b'Z');
        if let Some(first) = self.stuck(tasks).filter(has_live_thread).filter(|it| self.is_still(it, &[])) {
            if self.stays_so(&mut examination, first, &[]) {
                self.hung(End::Deadlock, tasks);
            }
        } else if self.began.elapsed() > self.overdue_at && self.tracer.survey.is_none() {
            self.overdue_at = 2 * self.began.elapsed();
            self.look_for_loops(&mut examination, tasks);
        }
        self.tracer.disturbed |= examination.has_done_harm;
        examination.statuses.into_iter().for_each(|(tid, status)| self.on_status(tid, status));
    }

    /// Whether no alarm is set that could end the hang, and no thread but the `running` ones has run since the
    /// `first` look.
    fn stays_so(
        &mut self,
        examination: &mut Examination,
        mut first: Vec<(Task, proc::Status)>,
        running: &[Task],
    ) -> bool {
        let asleep = first.iter().filter(|(_, status)| status.state == b'S').map(|&(task, _)| task);
        let askable = running.iter().copied().chain(asleep).sorted_by_key(|&it| deadlock::is_writing(it));
        let asked = askable.unique_by(|task| task.process).collect_vec();
        let mut stopped = running.to_vec();
        for &task in &asked {
            // The scheduler takes every stop of its threads for its own.
            let is_scheduled =
                self.tracer.scheduler.as_ref().is_some_and(|it| it.resumption(task.tid).is_some());
            let may_ask = self.request.tracing() != Tracing::Off && !deadlock::is_writing(task);
            if !running.contains(&task) && (is_scheduled || !may_ask) {
                if proc::Status::of(task.tid).is_none_or(|status| status.catches(libc::SIGALRM)) {
                    return false;
                }
                continue;
            }
            let left = examination.time_left(task.tid, libc::ITIMER_REAL);
            self.alarm_at = Instant::now() + left.unwrap_or_default().min(LONGEST_ALARM);
            if left != Some(Duration::ZERO) {
                return false;
            }
            stopped.push(task);
        }
        first.retain(|(task, _)| !stopped.contains(task));
        let is_undisturbed = |task: &Task| proc::Status::of(task.tid).is_some_and(|it| !it.has_signal());
        stopped.iter().all(is_undisturbed) && self.is_still(&first, &stopped)
    }

    fn stuck(&self, tasks: &[Task]) -> Option<Vec<(Task, proc::Status)>> {
        let suite = self.supervisor.job.target.as_suite().map(AsRef::as_ref);
        deadlock::look(tasks, &self.tracer.suspended, &self.snapshots, &self.outputs.inodes(), suite)
    }

    /// Whether no thread but the `running` ones has run since the `first` look, or is about to.
    fn is_still(&self, first: &[(Task, proc::Status)], running: &[Task]) -> bool {
        let others: Vec<_> = self.tasks().into_iter().filter(|task| !running.contains(task)).collect();
        self.stuck(&others).as_deref() == Some(first)
            // A parent learns that a traced child has ended only after the tracer has collected that
            // status, so it may be waiting for the supervisor.
            && !ptrace::has_status()
            // A fork server that has just become ready blocks on its pipe, which looks like a deadlock.
            && !self.server.is_some_and(Server::has_reply)
    }

    fn look_for_loops(&mut self, examination: &mut Examination, tasks: &[Task]) {
        let is_running = |task: &Task| proc::Status::of(task.tid).is_some_and(|status| status.state == b'R');
        let (running, others): (Vec<_>, Vec<_>) = tasks.iter().copied().partition(is_running);
        let Some(first) = self.stuck(&others).filter(|_| !running.is_empty()) else { return };
        self.tracer.was_examined = true;
        if spin::spin_for_ever(examination, &running) && self.stays_so(examination, first, &running) {
            self.hung(End::Timeout, &[&running[..], &others].concat());
            for thread in &mut self.threads {
                thread.spins = running.iter().any(|task| task.tid == thread.id);
            }
        }
    }

    pub(super) fn hung(&mut self, end: End, tasks: &[Task]) {
        if self.end.is_none() {
            self.end = Some((end, Instant::now()));
            if self.request.tracing() != Tracing::Off {
                self.threads = capture::threads(tasks, &mut self.supervisor.inspector);
            }
            self.finish(end);
        }
    }
}
