//! Reads the stack of a thread that crashed under qemu. The tracer sees only qemu's own registers, so the
//! witness, a library preloaded into the guest, writes down the guest's.
//!
//! qemu-user keeps the target's memory at the target's own addresses, so only the registers and the
//! memory map have to come from inside.

use super::capture;
use super::inspector::{Inspector, Process};
use crate::arch::FrameRegisters;
use crate::exec::{Crash, Thread};

/// Finds the crash of `process` by `signal` in the witness's `notes`. The process must still have its
/// memory.
pub fn crash(notes: &str, process: i32, signal: i32, inspector: &mut Inspector) -> Option<Crash> {
    notes.split("fault\t").find_map(|note| {
        let ([pid, tid, noted, is_fault, address, ip, sp, bp, link, thread_pointer], maps) = parse(note)?;
        ((pid, noted) == (process as u64, signal as u64)).then_some(())?;
        let guest = Process::emulated(tid as i32, maps);
        let thread = Thread {
            id: tid as i32,
            process,
            frames: inspector.stack(&guest, FrameRegisters { ip, sp, bp, link }),
            python: capture::python_frames(&inspector.python_stacks(&guest), thread_pointer),
            ..Thread::default()
        };
        let address = (is_fault != 0).then_some(address);
        Some(Crash { signal, address, threads: vec![thread], ..Crash::default() })
    })
}

/// Splits a note into its numbers and its memory map. `shim/witness/faults.rs` describes the format.
pub fn parse(note: &str) -> Option<([u64; 10], &str)> {
    let (numbers, maps) = note.split_once('\n')?;
    let numbers: Vec<_> = numbers.split('\t').filter_map(|hex| u64::from_str_radix(hex, 16).ok()).collect();
    Some((numbers.try_into().ok()?, maps))
}
