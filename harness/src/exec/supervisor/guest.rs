//! Reads the stack of an emulated thread that crashed, from the witness's note of its registers.
//!
//! qemu-user keeps the target's memory at the target's own addresses, so only the registers and the
//! memory map have to come from inside.

use super::capture;
use crate::exec::inspect::{Inspector, Process, Registers};
use crate::exec::{Crash, Thread};

/// `process` is dying of `signal`, and has not yet lost its memory.
pub fn crash(notes: &str, process: i32, signal: i32, inspector: &mut Inspector) -> Option<Crash> {
    notes.split("fault\t").find_map(|note| {
        let ([pid, tid, noted, is_fault, address, ip, sp, bp, pthread], maps) = parse(note)?;
        ((pid, noted) == (process as u64, signal as u64)).then_some(())?;
        let guest = Process::emulated(tid as i32, maps);
        let thread = Thread {
            id: tid as i32,
            process,
            frames: inspector.stack(&guest, Registers { ip, sp, bp }),
            python: capture::python_frames(&inspector.python_stacks(&guest), pthread),
            waits_for: None,
        };
        let address = (is_fault != 0).then_some(address);
        Some(Crash { signal, address, threads: vec![thread], ..Crash::default() })
    })
}

/// A note's numbers, and its memory map.
pub fn parse(note: &str) -> Option<([u64; 9], &str)> {
    let (numbers, maps) = note.split_once('\n')?;
    let numbers: Vec<_> = numbers.split('\t').filter_map(|hex| u64::from_str_radix(hex, 16).ok()).collect();
    Some((numbers.try_into().ok()?, maps))
}
