//! A point in the code of a module, and the frames that describe it.

use std::path::Path;
use std::rc::Rc;

use super::binary::Binary;
use super::frame::{self, Frame, module_name};

/// How a frame's instruction pointer was obtained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pc {
    /// From the thread's registers.
    Exact,
    /// From the context that the kernel saved for a signal handler.
    Interrupted,
    /// From the stack. After a call that never returns, it may point into the next function.
    Return,
}

impl Pc {
    /// An address within the instruction that the frame is executing.
    pub fn instruction(self, address: u64) -> u64 {
        address.saturating_sub(u64::from(self == Self::Return))
    }
}

pub struct Place<'p> {
    pub path: &'p Path,
    pub binary: Option<Rc<Binary>>,
    pub offset: u64,
    pub pc: Pc,
}

impl Place<'_> {
    /// The frame of the function itself, without the calls that were inlined into it.
    pub fn frame(&self) -> Frame {
        self.frames(true).pop().unwrap_or_default()
    }

    /// The calls that were inlined here, innermost first, and then the function itself.
    pub fn frames(&self, with_interpreter_lines: bool) -> Vec<Frame> {
        let instruction = self.pc.instruction(self.offset);
        let module = module_name(self.path);
        // Reports skip the system's frames, and its debug files are compressed and so slow to read.
        let with_lines =
            !frame::is_system(&module) && (with_interpreter_lines || !frame::is_interpreter(&module));
        let source = self.binary.as_ref().map(|binary| binary.source(instruction, with_lines));
        let source = source.unwrap_or_default();
        let function = Frame {
            module,
            path: self.path.to_string_lossy().into_owned(),
            offset: self.offset,
            function: source.function,
            function_offset: source.function_offset,
            file: source.file,
            line: source.line,
            interrupted: self.pc == Pc::Interrupted,
            inlined: false,
        };
        let inlined = source.inlined.into_iter().map(|call| Frame {
            function: call.inlined,
            file: Some(call.file),
            line: call.number,
            interrupted: false,
            inlined: true,
            ..function.clone()
        });
        let mut frames: Vec<_> = inlined.collect();
        frames.push(function);
        frames
    }
}
