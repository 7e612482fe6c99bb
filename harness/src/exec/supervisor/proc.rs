//! Reads `/proc`. A process can vanish at any moment, so every answer is optional.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

pub fn read(tid: i32, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/{name}")).ok()?).into_owned())
}

pub fn numbers_in(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn threads(pid: i32) -> Vec<i32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

/// The processes that thread `tid` of `pid` is the parent of.
pub fn children(pid: i32, tid: i32) -> Vec<i32> {
    static LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if *LISTED {
        let listed = read(pid, &format!("task/{tid}/children")).unwrap_or_default();
        listed.split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect()
    } else if pid == tid {
        let is_child = |&other: &i32| Status::of(other).is_some_and(|status| status.parent == pid);
        numbers_in("/proc").into_iter().filter(is_child).collect()
    } else {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Such as `R`, `S` or `Z`.
    pub state: u8,
    pub process: i32,
    parent: i32,
    caught: u64,
    ignored: u64,
    /// Grows whenever the thread has run.
    switches: u64,
}

impl Status {
    pub fn of(tid: i32) -> Option<Self> {
        Self::parse(&read(tid, "status")?)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut status = Self::default();
        for (name, value) in text.lines().filter_map(|line| line.split_once(":\t")) {
            match name {
                "State" => status.state = *value.as_bytes().first()?,
                "Tgid" => status.process = value.parse().ok()?,
                "PPid" => status.parent = value.parse().ok()?,
                "SigCgt" => status.caught = u64::from_str_radix(value, 16).ok()?,
                "SigIgn" => status.ignored = u64::from_str_radix(value, 16).ok()?,
                _ if name.ends_with("ctxt_switches") => {
                    status.switches = status.switches.wrapping_add(value.parse().ok()?)
                }
                _ => {}
            }
        }
        Some(status)
    }

    pub fn catches(&self, signal: i32) -> bool {
        self.caught >> (signal - 1) & 1 != 0
    }

    /// Whether the signal would not even wake the thread, were it not traced.
    pub fn ignores(&self, signal: i32) -> bool {
        const HARMLESS: [i32; 4] = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH, libc::SIGCONT];
        self.ignored >> (signal - 1) & 1 != 0 || HARMLESS.contains(&signal) && !self.catches(signal)
    }

    pub fn dies_of(&self, signal: i32) -> bool {
        const SUSPENDING: [i32; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
        !self.catches(signal) && !self.ignores(signal) && !SUSPENDING.contains(&signal)
    }
}
