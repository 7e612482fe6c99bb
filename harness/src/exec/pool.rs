//! The host's side of the supervisors.

use super::baseline::Baseline;
use super::channel::{Channel, JobSetup, Order, Reply};
use super::role::{self, Role};
use super::system::{Native, System};
use super::{Abilities, Change, End, ExecError, Executor, Outcome, Request, Stop, Use, Variant, Void, clock};
use itertools::Itertools;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

/// A job keeps this many idle supervisors. It is above the most sides that `compare` takes, each of
/// which may have a working folder of its own.
const MAX_SUPERVISORS: usize = 40;

pub struct Pool {
    /// What a request runs unless it names another variant.
    original: Arc<Variant>,
    abilities: Abilities,
    jobs: Vec<Job>,
    /// Where the next search for an outcome begins, so that no job is starved.
    turn: usize,
    /// By working folder.
    baselines: HashMap<PathBuf, Baseline>,
    /// The changes that isolated trials do not see.
    undo: Vec<Change>,
}

#[derive(Default)]
struct Job {
    /// One for each sandbox that the job has needed. The one that was used last comes last.
    supervisors: Vec<Supervisor>,
    is_busy: bool,
    /// A target has killed one of its supervisors.
    is_shielded: bool,
}

struct Supervisor {
    process: Child,
    channel: Channel,
    /// The variant that it was last told to run.
    variant: Arc<Variant>,
    /// Its swaps could not be mounted, so the tracer redirects the target's calls instead.
    redirects: bool,
    is_isolated: bool,
}

impl Supervisor {
    fn start(variant: &Arc<Variant>, brief: &JobSetup) -> Result<(Self, Abilities), ExecError> {
        let (ours, theirs) = UnixStream::pair()?;
        let process = Command::new(Native::own_executable()?)
            .env(role::VARIABLE, Role::Supervisor.name())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let redirects = brief.swaps.len() < variant.swaps.len();
        let mut supervisor = Self {
            process,
            channel: Channel::new(ours),
            variant: variant.clone(),
            redirects,
            is_isolated: brief.undo.is_some(),
        };
        supervisor.channel.send(brief)?;
        let greeting: Option<Reply<Abilities>> = supervisor.channel.receive()?;
        let abilities = greeting.ok_or_else(|| io::Error::other("it ended as it started"))?;
        Ok((supervisor, abilities.map_err(ExecError::Refused)?))
    }

    /// Falls back on the tracer where mount namespaces are refused.
    fn start_somehow(variant: &Arc<Variant>, brief: JobSetup) -> Result<(Self, Abilities), ExecError> {
        match Self::start(variant, &brief) {
            Err(refusal) if !brief.swaps.is_empty() => {
                let (supervisor, abilities) = Self::start(variant, &JobSetup { swaps: Vec::new(), ..brief })?;
                let can_trace =
                    abilities.trace && variant.target.obstacle.is_none_or(|it| it.allows_tracing());
                if can_trace { Ok((supervisor, abilities)) } else { Err(refusal) }
            }
            started => started,
        }
    }

    fn run(&mut self, variant: &Arc<Variant>, request: &Request) -> io::Result<()> {
        if self.variant != *variant {
            let mut target = Box::new(variant.target.clone());
            // The supervisor has it already, and it may be large.
            target.rules.stdin = None;
            self.channel.send(&Order::<Request>::Switch { variant: variant.id, target })?;
            self.variant = variant.clone();
        }
        let redirected = || Request { redirects: variant.swaps.clone(), ..request.clone() };
        let request = if self.redirects { &redirected() } else { request };
        self.channel.send(&Order::Run(request))
    }
}

impl Drop for Supervisor {
    /// It ends its descendants and then itself.
    fn drop(&mut self) {
        self.channel.close();
        _ = self.process.wait();
    }
}

fn brief(variant: &Variant, job: usize, shielded: bool) -> JobSetup {
    JobSetup {
        variant: variant.id,
        target: variant.target.clone(),
        swaps: variant.swaps.clone(),
        undo: None,
        job,
        shielded,
    }
}

impl Pool {
    /// Fails if the variant's sandbox is refused. Its swaps are mounted, with no fallback.
    pub fn new(original: &Arc<Variant>, jobs: usize) -> Result<Self, ExecError> {
        let (first, abilities) = Supervisor::start(original, &brief(original, 0, false))?;
        let mut jobs: Vec<_> = (0..jobs.max(1)).map(|_| Job::default()).collect();
        jobs[0].supervisors.push(first);
        let (baselines, undo) = Default::default();
        Ok(Self { original: original.clone(), abilities, jobs, turn: 0, baselines, undo })
    }

    /// The job's supervisor for the variant's sandbox, which is started on first use.
    fn supervisor(
        &mut self,
        job: usize,
        variant: &Arc<Variant>,
        is_isolated: bool,
    ) -> Result<&mut Supervisor, ExecError> {
        let Job { supervisors, is_shielded, .. } = &mut self.jobs[job];
        let fits = |it: &Supervisor| it.variant.shares_sandbox_with(variant) && it.is_isolated == is_isolated;
        let supervisor = match supervisors.iter().position(fits) {
            Some(at) => supervisors.remove(at),
            None => {
                let undo = is_isolated.then(|| self.undo.clone());
                Supervisor::start_somehow(variant, JobSetup { undo, ..brief(variant, job, *is_shielded) })?.0
            }
        };
        supervisors.drain(..supervisors.len().saturating_sub(MAX_SUPERVISORS));
        supervisors.push(supervisor);
        Ok(supervisors.last_mut().expect("one was just added"))
    }

    /// Forgets the job's present supervisor, which the target has killed.
    fn lose(&mut self, job: usize) {
        self.jobs[job].supervisors.pop();
        self.jobs[job].is_shielded = true;
    }

    fn channel(&mut self, job: usize) -> &mut Channel {
        &mut self.jobs[job].supervisors.last_mut().expect("a busy job has a supervisor").channel
    }

    fn next_ready(&self, patience: Duration) -> io::Result<Option<usize>> {
        let count = self.jobs.len();
        let jobs = (0..count).map(|job| (job + self.turn) % count).filter(|&job| self.jobs[job].is_busy);
        let busy: Vec<_> = jobs.filter_map(|job| Some((job, self.jobs[job].supervisors.last()?))).collect();
        let mut fds: Vec<_> =
            busy.iter().map(|(_, it)| PollFd::new(it.channel.as_fd(), PollFlags::POLLIN)).collect();
        let millis = PollTimeout::try_from(patience.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        match clock::waiting(patience, || poll(&mut fds, millis)) {
            Ok(_) => Ok(fds.iter().position(|fd| fd.any() == Some(true)).map(|at| busy[at].0)),
            Err(nix::Error::EINTR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl Executor for Pool {
    fn jobs(&self) -> usize {
        self.jobs.len()
    }

    fn abilities(&self) -> Abilities {
        self.abilities.clone()
    }

    fn admit(&mut self, variant: &Arc<Variant>) -> Result<(), ExecError> {
        self.supervisor(0, variant, false).map(drop)
    }

    fn changes(&self, variant: &Variant) -> Vec<Change> {
        self.baselines.get(&variant.target.folder).map(Baseline::changes).unwrap_or_default()
    }

    fn was_written_to(&self, variant: &Variant) -> bool {
        self.baselines.get(&variant.target.folder).is_some_and(Baseline::was_written_to)
    }

    fn isolate(&mut self, variant: &Arc<Variant>) -> Result<(), ExecError> {
        let changes = self.baselines.values().flat_map(Baseline::changes);
        self.undo = changes.unique_by(|change| change.path.clone()).collect();
        self.jobs.iter_mut().for_each(|job| job.supervisors.retain(|it| !it.is_isolated));
        self.supervisor(0, variant, true).map(drop)
    }

    fn submit(&mut self, job: usize, request: &Request) -> Result<(), ExecError> {
        let variant = request.variant.clone().unwrap_or_else(|| self.original.clone());
        let (is_isolated, folder) = (request.instruments.isolation == Use::Always, &variant.target.folder);
        if !is_isolated && !self.baselines.contains_key(folder) {
            self.baselines.insert(folder.clone(), Baseline::take(folder));
        }
        if self.supervisor(job, &variant, is_isolated)?.run(&variant, request).is_err() {
            self.lose(job);
            self.supervisor(job, &variant, is_isolated)?.run(&variant, request)?;
        }
        self.jobs[job].is_busy = true;
        Ok(())
    }

    fn stop(&mut self, job: usize, how: Stop) {
        // If it is gone, waiting will show that.
        _ = self.channel(job).send(&Order::<Request>::Stop(how));
    }

    fn wait(&mut self, patience: Duration) -> Result<Option<(usize, Outcome)>, ExecError> {
        let Some(job) = self.next_ready(patience)? else { return Ok(None) };
        self.turn = job + 1;
        self.jobs[job].is_busy = false;
        let outcome = match self.channel(job).receive::<Reply<Outcome>>()? {
            Some(reply) => reply.map_err(ExecError::Refused)?,
            None => {
                self.lose(job);
                Outcome { end: End::Void(Void::SupervisorLost), ..Outcome::default() }
            }
        };
        Ok(Some((job, outcome)))
    }

    fn now(&self) -> Duration {
        clock::now()
    }
}
