//! The process that runs one job's trials.
//!
//! It has a single thread, is the tracer and the subreaper of all that it starts, and ends them
//! all when its channel to the host closes.

mod board;
mod capture;
mod deadlock;
mod family;
mod guardian;
mod guest;
mod isolate;
mod kit;
mod memory;
mod opens;
mod output;
mod pauses;
mod procfs;
mod ptrace;
mod redirect;
mod sites;
mod snapshot;
mod spawn;
mod survey;
mod tracer;
mod trial;
mod wakeups;

use super::channel::{Brief, Channel, Order, Reply};
use super::inspect::Inspector;
use super::recipe::Environment;
use super::{Abilities, Outcome};
use crate::target::Target;
use nix::sys::signalfd::SignalFd;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;

struct Supervisor {
    target: Target,
    environment: Environment,
    /// Where a plan with one CPU runs. Each job has its own while there are enough.
    cpu: usize,
    kit: kit::Kit,
    board: board::SharedBoard,
    sites: sites::SiteBook,
    patterns: output::Patterns,
    inspector: Inspector,
    /// Readable when a child or a tracee has changed state.
    child_events: SignalFd,
    snapshots: BTreeMap<usize, snapshot::Snapshot>,
    /// The ID of the variant that `target` belongs to.
    variant: u64,
    /// The fresh starts so far, of each variant.
    starts: BTreeMap<u64, u64>,
    shielded: bool,
    memory: memory::Memory,
}

pub fn main() -> i32 {
    // SAFETY: the host passed the socket as standard input, and nothing else here uses it.
    let mut channel = Channel::new(unsafe { UnixStream::from_raw_fd(0) });
    // An error is the host's going away, which leaves nobody to tell.
    let status = serve(&mut channel).map_or(2, |()| 0);
    family::end_all_but(&[]);
    status
}

fn serve(channel: &mut Channel) -> io::Result<()> {
    let Some(brief) = channel.receive()? else { return Ok(()) };
    let mut supervisor = match Supervisor::new(brief) {
        Ok(supervisor) => supervisor,
        Err(error) => return channel.send(&Reply::<Abilities>::Err(error.to_string())),
    };
    channel.send(&Reply::Ok(isolate::abilities()))?;
    while let Some(order) = channel.receive::<Order>()? {
        match order {
            Order::Run(request) => {
                let reply: Reply<Outcome> =
                    supervisor.run(&request, channel).map_err(|error| error.to_string());
                channel.send(&reply)?;
            }
            Order::Switch { variant, target } => {
                supervisor.kit.write_setup(&target)?;
                (supervisor.variant, supervisor.target) = (variant, *target);
            }
            Order::Stop(_) => {}
        }
    }
    Ok(())
}

impl Supervisor {
    fn new(Brief { variant, target, swaps, job, shielded }: Brief) -> io::Result<Self> {
        let child_events = isolate::detach()?;
        isolate::enter_namespaces(target.rules.no_network, &swaps)?;
        std::env::set_current_dir(&target.folder).map_err(|error| {
            io::Error::other(format!("cannot enter {}: {error}", target.folder.display()))
        })?;
        let mut environment: Environment = std::env::vars_os().collect();
        environment.entry("PWD".into()).and_modify(|folder| *folder = target.folder.clone().into());
        let kit = kit::Kit::new(&target)?;
        Ok(Self {
            cpu: isolate::cpu_for(job)?,
            board: board::SharedBoard::new(&kit.board.file)?,
            sites: sites::SiteBook::default(),
            patterns: output::Patterns::new(&target.rules)?,
            inspector: Inspector::default(),
            snapshots: BTreeMap::new(),
            variant,
            starts: BTreeMap::new(),
            shielded,
            memory: memory::Memory::new(target.rules.memory),
            child_events,
            environment,
            kit,
            target,
        })
    }

    fn starts(&self) -> u64 {
        self.starts.get(&self.variant).copied().unwrap_or(0)
    }

    fn snapshot_pids(&self) -> Vec<i32> {
        self.snapshots.values().map(|snapshot| snapshot.pid).collect()
    }
}

#[cfg(any(fuzzing, test))]
pub fn fuzz_text(text: &str) {
    sites::line_pauses(text).for_each(drop);
    sites::imports(text).for_each(drop);
    procfs::Status::parse(text);
    guest::parse(text);
    deadlock::system_call(text);
    deadlock::is_in_named_memory(text, 0x5555_5555_5000);
    memory::sum(text, &["RssAnon", "VmSwap"]);
    memory::dense_ranges(text).for_each(drop);
    let process = super::inspect::Process::emulated(0, text);
    process.libraries();
    process.path_at(0x5555_5555_5000);
}
