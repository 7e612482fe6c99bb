//! Sorts system calls by what they can do to the threads' turns.

use crate::exec::system::linux::inspector::Process;
use std::time::Duration;

/// A longer sleep is left to the real clock. It would use up too much of the virtual clock's lead.
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// What a yield counts as. It puts the thread behind all that are on time.
pub const YIELD: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SystemCall {
    /// It neither waits nor wakes.
    #[default]
    Quick,
    /// It waits on a futex. The kernel wakes a shared one when a thread ends.
    Wait {
        address: u64,
        is_shared: bool,
    },
    Wake {
        address: u64,
    },
    /// A short sleep, or a yield.
    Nap(Duration),
    /// It may wake any thread, as a signal does.
    Rouse,
    /// It may wait, or wake a thread that waits for something other than a futex.
    Other,
    EndThread,
    EndProcess,
}

impl SystemCall {
    pub const YIELD: Self = Self::Nap(YIELD);

    pub fn new(tid: i32, number: i64, arguments: [u64; 6]) -> Self {
        let nap = |address: u64| {
            let process = Process::without_code(tid);
            let (seconds, nanos) = process.word(address).zip(process.word(address.wrapping_add(8)))?;
            let time = Duration::from_nanos(nanos);
            (seconds == 0 && time <= LONGEST_NAP).then_some(Self::Nap(time.max(YIELD)))
        };
        let [first, second, third, ..] = arguments;
        match number {
            libc::SYS_futex => match second as i32 & libc::FUTEX_CMD_MASK {
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
                    Self::Wait { address: first, is_shared: second as i32 & libc::FUTEX_PRIVATE_FLAG == 0 }
                }
                libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => Self::Wake { address: first },
                _ => Self::Rouse,
            },
            libc::SYS_sched_yield => Self::YIELD,
            libc::SYS_nanosleep => nap(first).unwrap_or(Self::Other),
            libc::SYS_clock_nanosleep if second as i32 & libc::TIMER_ABSTIME == 0 => {
                nap(third).unwrap_or(Self::Other)
            }
            libc::SYS_kill | libc::SYS_tkill | libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => Self::Rouse,
            libc::SYS_exit => Self::EndThread,
            libc::SYS_exit_group => Self::EndProcess,
            libc::SYS_mmap
            | libc::SYS_munmap
            | libc::SYS_mprotect
            | libc::SYS_madvise
            | libc::SYS_brk
            | libc::SYS_rt_sigprocmask
            | libc::SYS_rt_sigaction
            | libc::SYS_sigaltstack
            | libc::SYS_set_robust_list
            | libc::SYS_rseq
            | libc::SYS_getpid
            | libc::SYS_gettid
            | libc::SYS_clone
            | libc::SYS_clone3 => Self::Quick,
            _ => Self::Other,
        }
    }

    pub fn may_wait(self) -> bool {
        matches!(self, Self::Wait { .. } | Self::Rouse | Self::Other)
    }

    /// Whether this call can end another thread's wait in that one.
    pub fn may_end(self, waiting: Self) -> bool {
        match (self, waiting) {
            (Self::Wake { address }, Self::Wait { address: other, .. }) => address == other,
            (Self::EndThread, Self::Wait { is_shared, .. }) => is_shared,
            (Self::Rouse, _) | (Self::Other, Self::Other) => true,
            _ => false,
        }
    }
}
