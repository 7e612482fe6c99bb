//! The supervisor: the process that runs one job's trials, one at a time, for the host that plans them.
//!
//! This is the part that every [`BackEnd`] shares: what a trial is told, and what is made of its reports.

pub mod control;
mod files;
pub mod guardian;
mod hooks;
mod job;
mod notes;
pub mod output;
mod recorded;
mod report;
pub mod sites;
pub mod snapshot;

pub use files::{Libraries, SharedFile};
pub use job::Job;
pub use report::{Ended, Report};

use super::channel::{Channel, JobSetup, Order, Reply};
use super::{Abilities, End, Mode, Outcome, Request, Void};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io;
use std::os::fd::{AsFd, FromRawFd};
use std::os::unix::net::UnixStream;

/// A way to start, watch and end the processes of trials.
pub trait BackEnd {
    fn job(&mut self) -> &mut Job;

    fn abilities(&self) -> Abilities;

    /// The host may stop the trial through the `channel`.
    fn run(&mut self, request: &Request, channel: &mut Channel) -> io::Result<Outcome>;

    /// Ends every process that it has started, snapshots included.
    fn retire(&mut self);
}

/// Serves the host until that closes the channel, and returns the process's exit status.
pub fn main(start: impl FnOnce(JobSetup) -> io::Result<Box<dyn BackEnd>>) -> i32 {
    // SAFETY: the host passed the socket as standard input, and nothing else here uses it.
    let mut channel = Channel::new(unsafe { UnixStream::from_raw_fd(0) });
    let Ok(Some(setup)) = channel.receive() else { return 0 };
    let served = match start(setup) {
        Ok(mut back_end) => {
            let served = serve(&mut *back_end, &mut channel);
            back_end.retire();
            served
        }
        Err(error) => channel.send(&Reply::<Abilities>::Err(error.to_string())),
    };
    // An error here means that the host has gone away, so there is nobody to report it to.
    served.map_or(2, |()| 0)
}

fn serve(back_end: &mut dyn BackEnd, channel: &mut Channel) -> io::Result<()> {
    channel.send(&Reply::Ok(back_end.abilities()))?;
    while let Some(order) = channel.receive::<Order>()? {
        match order {
            Order::Run(request) => {
                let reply: Reply<Outcome> =
                    run(back_end, &request, channel).map_err(|error| error.to_string());
                channel.send(&reply)?;
            }
            Order::Switch { variant, target } => back_end.job().switch(variant, *target),
            Order::Stop(_) => {}
        }
    }
    Ok(())
}

fn run(back_end: &mut dyn BackEnd, request: &Request, channel: &mut Channel) -> io::Result<Outcome> {
    match request.mode {
        Mode::Retire => back_end.retire(),
        Mode::Busy => {
            let mut host = [PollFd::new(channel.as_fd(), PollFlags::POLLIN)];
            while !channel.has_buffered() && poll(&mut host, PollTimeout::ZERO)? == 0 {}
            channel.receive::<Order>()?;
        }
        _ => return back_end.run(request, channel),
    }
    Ok(Outcome::bare(End::Void(Void::Cancelled)))
}

/// Feeds arbitrary text to each parser whose input a target can influence. None may panic.
#[cfg(any(fuzzing, test))]
pub fn fuzz_text(text: &str) {
    notes::pauses(text).for_each(drop);
    notes::collections(text).for_each(drop);
    notes::observations(text).for_each(drop);
    notes::imports(text).for_each(drop);
    recorded::trace(text);
}
