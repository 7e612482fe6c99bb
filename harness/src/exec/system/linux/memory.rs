//! Notices a trial that takes too much memory, and one that the kernel killed for it.
//!
//! A limit on address space would break programs that reserve more than they use, such as Java and
//! the sanitizers, and making a cgroup needs rights. So the supervisor polls what is resident.

use super::cgroup;
use super::descendants::Task;
use super::proc::{self, Status};
use crate::control::HUGE_PAGE;
use procfs::process::{MMPermissions, MemoryMap, MemoryMaps};
use std::ops::Range;
use std::time::Duration;

/// The bytes a second at which a target is assumed to fill new pages. It sets how soon to poll again.
const FILL_RATE: f64 = 4e9;

pub struct Memory {
    cap: u64,
    /// How many processes the kernel had killed for lack of memory when this was last checked.
    kernel_kills: Option<i64>,
}

pub enum Usage {
    /// The trial is below the cap, and needs at least this long to reach it.
    Within(Duration),
    Over,
}

/// The sum, in bytes, of these fields of a mapping in `smaps`.
fn sum(mapping: &MemoryMap, names: &[&str]) -> u64 {
    names.iter().filter_map(|&name| mapping.extension.map.get(name)).sum()
}

/// The private mappings in `smaps` that may be worth moving to huge pages: those with most of a huge
/// page in use. One that uses under 1/256 of its size is a reservation, which would be slow to scan.
pub fn dense_ranges(smaps: MemoryMaps) -> impl Iterator<Item = Range<u64>> {
    smaps.into_iter().filter_map(|mapping| {
        let (start, end) = mapping.address;
        let least = (end.checked_sub(start)? / 256).max(HUGE_PAGE / 4 * 3);
        let is_private = mapping.perms == MMPermissions::READ | MMPermissions::WRITE | MMPermissions::PRIVATE;
        (is_private && sum(&mapping, &["Anonymous"]) >= least).then_some(start..end)
    })
}

fn kernel_kills() -> Option<i64> {
    procfs::vmstat().ok()?.remove("oom_kill")
}

impl Memory {
    /// Without a `cap`, a trial may hold nine tenths of the available memory, so that it is stopped with
    /// its stacks captured before the kernel kills something.
    pub fn new(cap: Option<u64>) -> Self {
        Self { cap: cap.unwrap_or_else(|| cgroup::available_memory() / 10 * 9), kernel_kills: kernel_kills() }
    }

    pub fn usage(&self, tasks: &[Task]) -> Usage {
        let processes = || tasks.iter().filter(|task| task.tid == task.process).map(|task| task.process);
        let mut bytes: u64 = processes().filter_map(Status::of).map(|status| status.memory).sum();
        // That sum counts a shared page once for each process. The exact figure is slow to get, so it is
        // read only when it could change the answer.
        if bytes > self.cap {
            let rollups = processes().filter_map(|pid| proc::mappings(pid, "smaps_rollup")).flatten();
            let exact = rollups.map(|rollup| sum(&rollup, &["Pss_Anon", "Pss_Shmem", "SwapPss"])).sum();
            bytes = if exact > 0 { exact } else { bytes };
        }
        let room = self.cap.checked_sub(bytes);
        room.map_or(Usage::Over, |room| Usage::Within(Duration::from_secs_f64(room as f64 / FILL_RATE)))
    }

    /// Whether the kernel has killed any process for lack of memory since the last call.
    pub fn kernel_has_killed(&mut self) -> bool {
        std::mem::replace(&mut self.kernel_kills, kernel_kills()) < self.kernel_kills
    }
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;

    #[test]
    fn only_private_mappings_that_are_in_use_are_dense() {
        let mapping =
            |range, mode, kilobytes| format!("{range} {mode} 0 00:00 0 \nAnonymous: {kilobytes} kB\n");
        let smaps = [
            mapping("400000-800000", "rw-p", 4000),
            mapping("800000-c00000", "rw-p", 1000),
            mapping("c00000-1000000", "rw-s", 4096),
            mapping("1000000-100000000", "rw-p", 4000),
        ];
        let smaps = FromRead::from_read(smaps.concat().as_bytes()).unwrap();
        assert!(super::dense_ranges(smaps).eq(std::iter::once(0x40_0000..0x80_0000)));
    }
}
