//! The host's side of the supervisors.

use super::channel::{Brief, Channel, Order, Reply};
use super::role::{self, Role};
use super::{Abilities, End, ExecError, Executor, Outcome, Request, Stop, Void, clock};
use crate::target::Target;
use nix::poll::{PollFd, PollFlags, ppoll};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// One file in place of another, for a pool's trials alone. Neither file is changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Swap {
    pub original: PathBuf,
    pub stand_in: PathBuf,
}

pub struct Pool {
    brief: Brief,
    /// The swaps, where they could not be mounted.
    redirects: Vec<Swap>,
    abilities: Abilities,
    supervisors: Vec<Supervisor>,
    /// Where the next search for an outcome begins, so that no job is starved.
    turn: usize,
}

struct Supervisor {
    process: Child,
    channel: Channel,
    busy: bool,
}

impl Supervisor {
    fn start(brief: &Brief) -> Result<(Self, Abilities), ExecError> {
        let (ours, theirs) = UnixStream::pair()?;
        let process = Command::new(role::OWN_EXECUTABLE)
            .env(role::VARIABLE, Role::Supervisor.name())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let mut supervisor = Self { process, channel: Channel::new(ours), busy: false };
        supervisor.channel.send(brief)?;
        let greeting: Option<Reply<Abilities>> = supervisor.channel.receive()?;
        let abilities = greeting.ok_or_else(|| io::Error::other("it ended as it started"))?;
        Ok((supervisor, abilities.map_err(ExecError::Refused)?))
    }
}

impl Drop for Supervisor {
    /// It ends its descendants and then itself.
    fn drop(&mut self) {
        self.channel.close();
        _ = self.process.wait();
    }
}

impl Pool {
    pub fn new(target: &Target, jobs: usize) -> Result<Self, ExecError> {
        Self::mounting(target, &[], jobs)
    }

    pub fn with_swaps(target: &Target, swaps: &[Swap], jobs: usize) -> Result<Self, ExecError> {
        Self::mounting(target, swaps, jobs).or_else(|refusal| {
            let pool = Self { redirects: swaps.into(), ..Self::new(target, jobs)? };
            let can_trace = pool.abilities.trace && target.obstacle.is_none_or(|it| it.allows_tracing());
            if can_trace { Ok(pool) } else { Err(refusal) }
        })
    }

    /// Without the fallback to ptrace.
    pub fn mounting(target: &Target, swaps: &[Swap], jobs: usize) -> Result<Self, ExecError> {
        let brief = Brief { target: target.clone(), swaps: swaps.into(), job: 0, shielded: false };
        let started = (0..jobs.max(1)).map(|job| Supervisor::start(&Brief { job, ..brief.clone() }));
        let (supervisors, mut abilities): (Vec<_>, Vec<_>) = started.collect::<Result<_, _>>()?;
        Ok(Self { brief, redirects: Vec::new(), abilities: abilities.swap_remove(0), supervisors, turn: 0 })
    }

    fn restart(&mut self, job: usize) -> Result<(), ExecError> {
        self.supervisors[job] = Supervisor::start(&Brief { job, shielded: true, ..self.brief.clone() })?.0;
        Ok(())
    }

    fn next_ready(&self, patience: Duration) -> io::Result<Option<usize>> {
        let count = self.supervisors.len();
        let jobs = (0..count).map(|job| (job + self.turn) % count);
        let busy: Vec<_> = jobs.filter(|&job| self.supervisors[job].busy).collect();
        let watch = |&job: &usize| PollFd::new(self.supervisors[job].channel.as_fd(), PollFlags::POLLIN);
        let mut fds: Vec<_> = busy.iter().map(watch).collect();
        match clock::waiting(patience, || ppoll(&mut fds, Some(patience.into()), None)) {
            Ok(_) => Ok(fds.iter().position(|fd| fd.any() == Some(true)).map(|at| busy[at])),
            Err(nix::Error::EINTR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl Executor for Pool {
    fn jobs(&self) -> usize {
        self.supervisors.len()
    }

    fn abilities(&self) -> Abilities {
        self.abilities.clone()
    }

    fn submit(&mut self, job: usize, request: &Request) -> Result<(), ExecError> {
        let redirected = || Request { redirects: self.redirects.clone(), ..request.clone() };
        let request = if self.redirects.is_empty() { request } else { &redirected() };
        if self.supervisors[job].channel.send(&Order::Run(request)).is_err() {
            self.restart(job)?;
            self.supervisors[job].channel.send(&Order::Run(request))?;
        }
        self.supervisors[job].busy = true;
        Ok(())
    }

    fn stop(&mut self, job: usize, how: Stop) {
        // If it is gone, waiting will show that.
        _ = self.supervisors[job].channel.send(&Order::<Request>::Stop(how));
    }

    fn wait(&mut self, patience: Duration) -> Result<Option<(usize, Outcome)>, ExecError> {
        let Some(job) = self.next_ready(patience)? else { return Ok(None) };
        self.turn = job + 1;
        self.supervisors[job].busy = false;
        let outcome = match self.supervisors[job].channel.receive::<Reply<Outcome>>()? {
            Some(reply) => reply.map_err(ExecError::Refused)?,
            None => {
                self.restart(job)?;
                Outcome { end: End::Void(Void::SupervisorLost), ..Outcome::default() }
            }
        };
        Ok(Some((job, outcome)))
    }

    fn now(&self) -> Duration {
        clock::now()
    }
}
