//! Captures the stacks of a process that is crashing or hung, and what the shim's heap knows.

use super::deadlock;
use super::descendants::Task;
use super::inspector::{Inspector, Process, PythonThread};
use super::{ptrace, stopped};
use crate::arch::linux::Tracing;
use crate::arch::{FrameRegisters, Native};
use crate::control::{self, GuardRecord, Log, SavedStack};
use crate::exec::inspect::Frame;
use crate::exec::inspect::PythonFrame;
use crate::exec::inspect::binary::page_size;
use crate::exec::{BlockOrigin, HeapFault, Misuse, Thread, is_narrow};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Bounds the time and the size of a capture. The thread that crashed comes first, so it is always among
/// them.
const MAX_THREADS: usize = 64;

/// Stops the tasks and reads their stacks. They stay stopped, with their statuses still to be read.
pub fn threads(tasks: &[Task], inspector: &mut Inspector) -> Vec<Thread> {
    // A thread that is already in a ptrace stop is unaffected by the interrupt until it is resumed.
    let stopping = tasks.iter().filter(|task| {
        ptrace::interrupt(task.tid) || ptrace::seize(task.tid, 0) && ptrace::interrupt(task.tid)
    });
    let stopping: Vec<_> = stopping.collect();
    let deadline = Instant::now() + Duration::from_millis(100);
    let stopped = |task: &&Task| loop {
        match Native::registers(task.tid) {
            Some(registers) => break Some((**task, registers)),
            None if Instant::now() > deadline || has_ended(task.tid) => break None,
            None => std::thread::sleep(Duration::from_micros(50)),
        }
    };
    let stopped: Vec<_> = stopping.iter().filter_map(stopped).take(MAX_THREADS).collect();
    let mut threads = Vec::new();
    for group in stopped.chunk_by(|a, b| a.0.process == b.0.process) {
        let Ok(process) = Process::open(group[0].0.tid) else { continue };
        let python = inspector.python_stacks(&process);
        threads.extend(group.iter().map(|(task, registers)| {
            Thread {
                id: task.tid,
                process: task.process,
                frames: inspector.stack(&process, stopped::frame(registers)),
                python: python_frames(&python, registers.thread_pointer),
                waits_for: Native::system_call(task.tid, registers)
                    .and_then(|call| deadlock::mutex_owner(&process, &call)),
                spins: false,
            }
        }));
    }
    threads
}

/// The stacks of a thread that is in a ptrace stop already.
pub fn stopped_thread(task: Task, inspector: &mut Inspector) -> Option<Thread> {
    let (process, registers) = (Process::open(task.tid).ok()?, Native::registers(task.tid)?);
    Some(Thread {
        id: task.tid,
        process: task.process,
        python: python_frames(&inspector.python_stacks(&process), registers.thread_pointer),
        frames: inspector.stack(&process, stopped::frame(&registers)),
        ..Thread::default()
    })
}

/// A valid pointer that a stopped thread holds, and whose lower half alone lies just below the `address` of its fault.
pub fn uncut_pointer(tid: i32, address: u64) -> Option<u64> {
    /// Fields lie this near to the start of their object. Among a stack's pointers, one in thousands of crashes has
    /// such a lower half by chance.
    const REACH: u32 = 256;
    const STACK_BYTES: usize = 16 << 10;
    is_narrow(address).then_some(())?;
    let (process, registers, mut stack) =
        (Process::without_code(tid), Native::registers(tid)?, vec![0; STACK_BYTES]);
    let len = process.read(stopped::frame(&registers).sp, &mut stack);
    let saved = stack[..len].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let mut words = registers.general.into_iter().chain(saved);
    words.find(|&word| {
        (address as u32).wrapping_sub(word as u32) < REACH
            && word.abs_diff(address) > REACH.into()
            && process.word(word).is_some()
    })
}

pub fn python_frames(threads: &[PythonThread], thread_pointer: u64) -> Vec<PythonFrame> {
    let frames = threads
        .iter()
        .filter(|thread| thread.has_thread_pointer(thread_pointer))
        .flat_map(|thread| &thread.frames);
    frames.filter(|frame| !frame.is_agent("/proc/")).cloned().collect()
}

fn has_ended(tid: i32) -> bool {
    super::proc::Status::of(tid).is_none_or(|status| status.state == b'Z')
}

/// Reads the records of the shim's heap in one process.
pub struct HeapReader<'a> {
    pub process: Process,
    pub inspector: &'a mut Inspector,
}

impl HeapReader<'_> {
    /// Explains a fault at `address`, if it lies on the inaccessible pages of a block with guard pages.
    pub fn fault_at(&mut self, address: u64) -> Option<HeapFault> {
        let (index, record) = self.record_near(address)?;
        Some(HeapFault {
            misuse: if record.freed != 0 { Misuse::UseAfterFree } else { Misuse::HeapOverflow },
            exact: true,
            offset: address.wrapping_sub(record.block) as i64,
            block: BlockOrigin { size: record.size, allocated: self.saved_stack(2 * index) },
            freed: if record.freed != 0 { self.saved_stack(2 * index + 1) } else { Vec::new() },
        })
    }

    /// The misuse that the shim detected by itself, if that is why it aborted process `pid`.
    pub fn reported(&mut self, log: &Log, pid: i32) -> Option<HeapFault> {
        let report = Some(&log.misuse).filter(|report| report.process.load(Relaxed) == pid)?;
        let misuse = match report.kind.load(Relaxed) {
            control::MISUSE_OVERFLOW => Misuse::HeapOverflow,
            control::MISUSE_STALE_WRITE => Misuse::UseAfterFree,
            control::MISUSE_DOUBLE_FREE => Misuse::DoubleFree,
            _ => return None,
        };
        let (block, freed) = match self.fault_at(report.block.load(Relaxed)) {
            Some(guarded) => (guarded.block, guarded.freed),
            None => {
                let allocated = self.caller(report.allocated_at.load(Relaxed));
                (
                    BlockOrigin { size: report.size.load(Relaxed), allocated },
                    self.caller(report.freed_at.load(Relaxed)),
                )
            }
        };
        Some(HeapFault {
            misuse,
            exact: misuse == Misuse::DoubleFree,
            offset: report.offset.load(Relaxed) as i64,
            block,
            freed,
        })
    }

    pub fn last_watched(&mut self, log: &Log) -> Option<BlockOrigin> {
        let allocated = self.caller(log.watched_site.load(Relaxed));
        (!allocated.is_empty()).then(|| BlockOrigin { size: log.watched_size.load(Relaxed), allocated })
    }

    fn caller(&mut self, address: u64) -> Vec<Frame> {
        (address != 0).then(|| self.inspector.frame_at(&self.process, address)).into_iter().collect()
    }

    fn words(&self, address: u64, len: usize) -> Vec<u64> {
        let mut bytes = vec![0; len];
        let len = self.process.read(address, &mut bytes);
        bytes[..len].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
    }

    fn record_near(&self, address: u64) -> Option<(usize, GuardRecord)> {
        (control::GUARD_PAGES_AT..control::GUARD_PAGES_AT + control::GUARD_PAGES_LEN)
            .contains(&address)
            .then_some(())?;
        let words = self.words(control::GUARD_RECORDS_AT, control::MAX_GUARDED * size_of::<GuardRecord>());
        let records =
            words.as_chunks().0.iter().map(|&[block, size, freed]| GuardRecord { block, size, freed });
        records.enumerate().find(|(_, record)| {
            let (pages, page) = (record.pages(page_size()), page_size());
            (pages.start.saturating_sub(page)..pages.end.saturating_add(page)).contains(&address)
        })
    }

    fn saved_stack(&mut self, index: usize) -> Vec<Frame> {
        let words = self.words(
            control::GUARD_STACKS_AT + (index * size_of::<SavedStack>()) as u64,
            size_of::<SavedStack>(),
        );
        let [ip, sp, bp, len, ref stack @ ..] = words[..] else { return Vec::new() };
        let bytes: Vec<_> = stack.iter().flat_map(|word| word.to_le_bytes()).take(len as usize).collect();
        self.inspector.saved_stack(&self.process, FrameRegisters { ip, sp, bp, link: ip }, &bytes)
    }
}
