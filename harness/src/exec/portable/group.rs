//! Starts a target in a process group of its own, and ends such groups.

use crate::exec::recipe::Recipe;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// How long the rest of a group gets to end by itself. Python's resource tracker ignores `SIGTERM`, and removes
/// the program's semaphores and shared memory once all others are gone.
const PATIENCE: Duration = Duration::from_millis(250);

/// A child of the supervisor that leads a group. Dropping it ends the child.
pub struct Group {
    leader: Child,
    /// Whether dropping it also ends the rest.
    pub ends_followers: bool,
}

impl Group {
    pub fn spawn(
        recipe: Recipe,
        input: Option<&File>,
        [stdout, stderr]: [PipeWriter; 2],
    ) -> io::Result<Self> {
        let Recipe { program, words, environment, folder } = recipe;
        let mut command = Command::new(&program);
        command.arg0(&words[0]).args(&words[1..]).env_clear().envs(environment).process_group(0);
        command.stdin(input.map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from));
        command.stdout(stdout).stderr(stderr);
        if let Some(folder) = folder {
            command.current_dir(folder);
        }
        // SAFETY: the closure makes one system call and does not allocate.
        unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
        let refused = |cause| io::Error::other(format!("cannot run {}: {cause}", program.display()));
        command.spawn().map(|leader| Self { leader, ends_followers: true }).map_err(refused)
    }

    pub fn id(&self) -> i32 {
        self.leader.id() as i32
    }

    /// Nothing while its leader is alive. It is an error if an overseer has reaped it.
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.leader.try_wait()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if matches!(self.status(), Ok(None)) {
            _ = self.leader.kill();
            _ = self.leader.wait();
        }
        if self.ends_followers {
            end_followers(self.id());
        }
    }
}

/// To `kill`, 0 and -1 mean whole groups of unrelated processes, and a fork's ID comes from a snapshot that may
/// be broken.
fn checked(id: i32) -> Option<Pid> {
    (id > 1).then(|| Pid::from_raw(id))
}

pub fn signal_leader(id: i32, signal: Signal) {
    checked(id).inspect(|&leader| _ = kill(leader, signal));
}

/// Ends what is left of a group once its leader has ended.
pub fn end_followers(id: i32) {
    let Some(group) = checked(id).filter(|&group| killpg(group, Signal::SIGTERM).is_ok()) else { return };
    let began = Instant::now();
    while killpg(group, None).is_ok() {
        if began.elapsed() > PATIENCE {
            _ = killpg(group, Signal::SIGKILL);
            return;
        }
        // Sleeping for a share of the time so far keeps both the delay and the number of polls small.
        std::thread::sleep(began.elapsed() / 8);
    }
}
