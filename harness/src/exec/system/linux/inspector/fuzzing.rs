//! Reads any bytes as the memory of a process.

use super::python::{self, line_table::Format};
use super::{Inspector, Process};
use crate::arch::FrameRegisters;
use std::cell::RefCell;

pub fn fuzz(data: &[u8]) {
    for format in [Format::Increments, Format::Ranges, Format::Locations] {
        for offset in [0, 2, 40, 4000] {
            format.line(data, 1, offset);
        }
    }
    as_memory(data);
}

/// Puts the bytes in this process, and reads them as a stack and as an interpreter. A word that ends
/// in `0x01` or `0x02` stands for a pointer to one of the words, or into code.
fn as_memory(data: &[u8]) {
    thread_local!(static OWN: RefCell<(Process, Inspector)> =
        RefCell::new((Process::open(std::process::id() as i32).unwrap(), Inspector::default())));
    let mut words: Vec<_> =
        data.as_chunks().0.iter().take(256).map(|word| u64::from_le_bytes(*word)).collect();
    let (base, code) = (words.as_ptr().addr() as u64, (libc::qsort as *const ()).addr() as u64);
    for word in &mut words {
        match *word >> 56 {
            1 => *word = base + 8 * (*word & 0xff),
            2 => *word = code + (*word & 0xffff),
            _ => {}
        }
    }
    let [ip, bp, link, ..] = words[..] else { return };
    OWN.with_borrow_mut(|(process, inspector)| {
        let frames = inspector.stack(process, FrameRegisters { ip, sp: base + 16, bp, link });
        assert!(frames.iter().filter(|frame| !frame.inlined).count() <= 64);
        python::fuzz(process, base);
    });
}
