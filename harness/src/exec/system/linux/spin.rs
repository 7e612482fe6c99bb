//! Recognizes threads that spin for ever, without waiting out a timeout.
//!
//! A thread is stepped until its registers and its memory are again what they were. If it has read nothing on
//! the way that anything outside could change, and no other thread can run, it will go round like that for ever.

use super::descendants::Task;
use super::examination::Examination;
use super::inspector::Process;
use super::{deadlock, proc, stopped};
use crate::arch::linux::Tracing;
use crate::arch::{Decode, Effect, Native, Operand, Registers};
use itertools::Itertools;
use procfs::process::{LimitValue, Limits, MMPermissions, MMapPath};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// An iteration of `while not self.done: pass` takes Python a few hundred.
const MAX_STEPS: u32 = 1500;
/// Stepping itself changes what a system call leaves in a register, so the comparison begins anew after this many.
const SETTLING_STEPS: u32 = 200;

/// The bytes that a thread touches in one round of its loop, and those that it changes for a while.
#[derive(Default)]
struct Lap {
    touched: BTreeSet<u64>,
    changed: BTreeSet<u64>,
}

/// Whether none of these running threads ever leaves its loop, unless another thread wakes or an alarm rings.
pub fn spin_for_ever(examination: &mut Examination, tasks: &[Task]) -> bool {
    let mut is_unattended = |task: &Task| {
        let has_cpu_limit = proc::parse::<Limits>(task.tid, "limits")
            .is_none_or(|limits| matches!(limits.max_cpu_time.soft_limit, LimitValue::Value(_)));
        // Stepping could reset a handler of `SIGTRAP`.
        proc::Status::of(task.tid).is_some_and(|it| !it.catches(libc::SIGTRAP))
            && !has_cpu_limit
            && !deadlock::has_posix_timer(task.process)
            && [libc::ITIMER_VIRTUAL, libc::ITIMER_PROF]
                .into_iter()
                .all(|timer| examination.time_left(task.tid, timer) == Some(Duration::ZERO))
    };
    if !tasks.iter().all(&mut is_unattended) {
        return false;
    }
    let Some(laps) = tasks.iter().map(|task| lap(examination, task.tid)).collect::<Option<Vec<_>>>() else {
        return false;
    };
    // Were they to run at once, one could see what another changes and then puts back.
    laps.iter().permutations(2).all(|pair| pair[0].changed.is_disjoint(&pair[1].touched))
}

/// Nothing inside a system call that the kernel might restart.
fn state_of(tid: i32) -> Option<Registers> {
    let registers = Native::registers(tid)?;
    let is_outside =
        Native::system_call(tid, &registers).is_none_or(|call| call.number == libc::SYS_sched_yield);
    is_outside.then_some(Registers { entered: None, ..registers })
}

/// That of the next instruction. A yield is the only system call that changes nothing.
fn footprint(process: &Process, state: &Registers) -> Option<Vec<Operand>> {
    let is_yield = || {
        state.general[Native::CALL_NUMBER] == libc::SYS_sched_yield as u64
            && process.word(state.ip).is_some_and(|code| code.to_le_bytes().starts_with(Native::SYSTEM_CALL))
    };
    stopped::instruction_at(process, state.ip)?.footprint(state).or_else(|| is_yield().then(Vec::new))
}

fn lap(examination: &mut Examination, tid: i32) -> Option<Lap> {
    let process = Process::without_code(tid);
    let byte_at = |address| {
        let mut byte = [0];
        (process.read(address, &mut byte) == 1).then_some(byte)
    };
    let mut state = state_of(tid)?;
    let (mut first, mut lap, mut before) = (state, Lap::default(), BTreeMap::new());
    for count in 0..MAX_STEPS {
        if count == SETTLING_STEPS {
            (first, lap, before) = (state, Lap::default(), BTreeMap::new());
        }
        let footprint = footprint(&process, &state)?;
        let bytes = |it: &Operand| it.address..it.address.saturating_add(it.size);
        lap.touched.extend(footprint.iter().flat_map(bytes));
        let written = footprint.iter().filter(|it| it.effect != Effect::Read).flat_map(bytes).collect_vec();
        for &address in &written {
            before.entry(address).or_insert_with(|| byte_at(address));
        }
        examination.step(tid)?;
        lap.changed.extend(written.into_iter().filter(|address| byte_at(*address) != before[address]));
        state = state_of(tid)?;
        if state == first && lap.changed.iter().all(|address| byte_at(*address) == before[address]) {
            return is_private(tid, &lap.touched).then_some(lap);
        }
    }
    None
}

/// Whether only the process itself writes to these addresses. The kernel keeps the time in pages of its own.
fn is_private(tid: i32, addresses: &BTreeSet<u64>) -> bool {
    proc::mappings(tid, "maps").is_some_and(|mappings| {
        let mut touched =
            mappings.iter().filter(|it| addresses.range(it.address.0..it.address.1).next().is_some());
        touched.all(|it| {
            let is_clock = matches!(&it.pathname, MMapPath::Other(name) if name.starts_with("vvar"));
            !it.perms.contains(MMPermissions::SHARED) && it.pathname != MMapPath::Vvar && !is_clock
        })
    })
}
