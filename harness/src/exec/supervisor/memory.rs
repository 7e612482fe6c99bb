//! Notices a trial that takes too much memory, and one that the kernel killed for it.
//!
//! A limit on address space would break programs that reserve more than they use, such as Java and
//! the sanitizers, and cgroups need rights. So the supervisor looks at what is resident.

use super::descendants::Task;
use super::proc;
use crate::control::HUGE_PAGE;
use std::fs;
use std::ops::Range;
use std::time::Duration;

/// A target fills pages at about this many bytes a second.
const FILL_RATE: f64 = 4e9;

pub struct Memory {
    cap: u64,
    kernel_kills: Option<u64>,
}

pub enum Usage {
    /// It cannot pass the cap sooner than this.
    Within(Duration),
    Over,
}

/// The sum, in bytes, of the lines of a `/proc` file that have these names.
pub(super) fn sum(text: &str, names: &[&str]) -> u64 {
    let values =
        text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| names.contains(name));
    let kilobytes = values.filter_map(|(_, value)| value.trim().trim_end_matches(" kB").parse().ok());
    kilobytes.fold(0, u64::saturating_add).saturating_mul(1024)
}

/// The private mappings in `smaps` that have about a huge page or more in use, and are no mere reservation.
pub fn dense_ranges(smaps: &str) -> impl Iterator<Item = Range<u64>> {
    let mut mapping = None;
    smaps.lines().filter_map(move |line| {
        if let Some((start, end)) = line.split_once(" rw-p ").and_then(|(range, _)| range.split_once('-')) {
            mapping = u64::from_str_radix(start, 16).ok().zip(u64::from_str_radix(end, 16).ok());
        }
        let (start, end) = mapping.take_if(|_| line.starts_with("Anonymous:"))?;
        let least = (end.checked_sub(start)? / 256).max(HUGE_PAGE / 4 * 3);
        (sum(line, &["Anonymous"]) >= least).then_some(start..end)
    })
}

fn kernel_kills() -> Option<u64> {
    fs::read_to_string("/proc/vmstat")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

impl Memory {
    /// Without a cap, a trial may have nine tenths of the machine's.
    pub fn new(cap: Option<u64>) -> Self {
        let total =
            fs::read_to_string("/proc/meminfo").map_or(0, |text| sum(&text, &["MemTotal", "SwapTotal"]));
        let most = if total == 0 { u64::MAX } else { total / 10 * 9 };
        Self { cap: cap.unwrap_or(most), kernel_kills: kernel_kills() }
    }

    pub fn usage(&self, tasks: &[Task]) -> Usage {
        let used = |file: &str, names: &[&str]| {
            let processes = tasks.iter().filter(|task| task.tid == task.process);
            processes.filter_map(|task| proc::read(task.tid, file)).map(|text| sum(&text, names)).sum::<u64>()
        };
        let mut bytes = used("status", &["RssAnon", "RssShmem", "VmSwap"]);
        // That counts a page once for each process that shares it. The exact figure is slow to get.
        if bytes > self.cap {
            bytes = Some(used("smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"]))
                .filter(|&exact| exact > 0)
                .unwrap_or(bytes);
        }
        let room = self.cap.checked_sub(bytes);
        room.map_or(Usage::Over, |room| Usage::Within(Duration::from_secs_f64(room as f64 / FILL_RATE)))
    }

    /// Whether the kernel has killed for memory since the last call.
    pub fn kernel_has_killed(&mut self) -> bool {
        std::mem::replace(&mut self.kernel_kills, kernel_kills()) < self.kernel_kills
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_private_mappings_that_are_in_use_are_dense() {
        let mapping =
            |range, mode, kilobytes| format!("{range} {mode} 0 00:00 0\nAnonymous: {kilobytes} kB\n");
        let smaps = [
            mapping("400000-800000", "rw-p", 4000),
            mapping("800000-c00000", "rw-p", 1000),
            mapping("c00000-1000000", "rw-s", 4096),
            mapping("1000000-100000000", "rw-p", 4000),
        ];
        assert!(super::dense_ranges(&smaps.concat()).eq(std::iter::once(0x40_0000..0x80_0000)));
    }
}
