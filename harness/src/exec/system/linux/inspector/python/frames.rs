//! Walks one thread's Python frames, showing those that a traceback would.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::layout::Position;
use super::objects::Code;
use super::runtime::Runtime;
use crate::exec::inspect::PythonFrame;
use crate::exec::system::linux::inspector::memory::{Memory, is_pointer};

/// Ends the walk of a runaway recursion, or of a list that damage has made circular.
const MAX_FRAMES: usize = 128;

const OWNED_BY_GENERATOR: u8 = 1;
/// This owner and later ones mark the entry frame that the interpreter pushes when C code enters it.
const OWNED_BY_INTERPRETER: u8 = 3;
/// From 3.14 the low bits of a reference say how it is counted.
const TAG_BITS: u64 = 3;

pub struct FrameReader<'a> {
    memory: Memory<'a>,
    runtime: &'a Runtime,
    /// The code objects read so far, by their address in this process.
    codes: HashMap<u64, Code>,
}

enum Reading {
    Shown(PythonFrame),
    Hidden,
}

impl<'a> FrameReader<'a> {
    pub fn new(memory: Memory<'a>, runtime: &'a Runtime) -> Self {
        let codes = HashMap::new();
        Self { memory, runtime, codes }
    }

    /// Innermost first, as far as the frames make sense.
    pub fn stack(&mut self, thread_state: u64) -> Vec<PythonFrame> {
        let layout = self.runtime.layout;
        let holder = layout.cframe.map_or(Some(thread_state), |at| self.memory.pointer(thread_state + at));
        let mut next = holder.and_then(|holder| self.memory.pointer(holder + layout.current_frame));
        let mut frames = Vec::new();
        // A hidden frame takes a turn of this loop without adding a frame.
        for _ in 0..4 * MAX_FRAMES {
            let Some(address) = next.filter(|_| frames.len() < MAX_FRAMES) else {
                break;
            };
            match self.read(address) {
                Some(Reading::Shown(frame)) => frames.push(frame),
                Some(Reading::Hidden) => {}
                None => break,
            }
            next = self.memory.pointer(address + layout.previous);
        }
        frames
    }

    fn read(&mut self, frame: u64) -> Option<Reading> {
        let (memory, layout) = (&mut self.memory, self.runtime.layout);
        let code = memory.word(frame + layout.f_code)? & !TAG_BITS;
        let code = is_pointer(code).then_some(code);
        let offset = match layout.position {
            Position::Index { f_lasti, unit } => i64::from(memory.int(frame + f_lasti)?) * unit,
            Position::Pointer { instr_ptr, owner, co_code_adaptive, co_firsttraceable } => {
                let [owner] = memory.array(frame + owner)?;
                if owner >= OWNED_BY_INTERPRETER {
                    return Some(Reading::Hidden);
                }
                let instruction = memory.word(frame + instr_ptr)?;
                let bytecode = match layout.thread_local_bytecode {
                    // The copies are listed after a word that holds their number.
                    Some((tlbc_index, co_tlbc)) => {
                        let index = u64::try_from(memory.int(frame + tlbc_index)?).ok()?;
                        let copies = memory.pointer(code? + co_tlbc)?;
                        memory.word(copies + 8 + 8 * index)?
                    }
                    None => code? + co_code_adaptive,
                };
                let offset = instruction.wrapping_sub(bytecode) as i64;
                // A frame that has not begun is hidden, as is the internal frame that calls `__init__`.
                let begins = 2 * i64::from(memory.int(code? + co_firsttraceable)?);
                if owner != OWNED_BY_GENERATOR && offset < begins {
                    return Code::is_at(memory, self.runtime, code?).then_some(Reading::Hidden);
                }
                offset
            }
        };
        let code = match self.codes.entry(code?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Code::read(memory, self.runtime, code?)?),
        };
        let line = layout.line_format.line(&code.line_table, code.first_line, offset);
        Some(Reading::Shown(PythonFrame {
            file: code.file.clone(),
            line: line.unwrap_or(0),
            function: code.name.clone(),
        }))
    }
}
