//! Walks a native stack: by call frame information where there is some, and by hand through signal
//! frames, wild jumps and generated code.

use framehop::FrameAddress;

use super::files::Modules;
use super::memory::USER_END;
use super::process::Process;
use crate::arch::linux::Runtime;
use crate::arch::{FrameRegisters, Native, Unwinding};
use crate::control::SMALL_PAGE;
use crate::exec::inspect::frame::Frame;
use crate::exec::inspect::place::{Pc, Place};

/// The interpreter's frames get source lines only among this many innermost frames that are not the
/// system's, which are those that a summary shows. Reading libpython's DWARF for all the others was most
/// of the cost of a supervisor's first crash, and the Python stack says more than their lines would.
const INTERPRETER_LINE_DEPTH: usize = 4;
/// A stack that overflowed has many thousands of frames, so the walk needs an end. Inlined calls do not
/// count. Triage recognizes a recursion by a stack of exactly this length.
const MAX_FRAMES: usize = 64;

#[derive(Default)]
pub struct Unwinder {
    /// Keyed by file and ELF address, so that one process's rules serve the next.
    rules: <Native as Unwinding>::Rules,
}

impl Unwinder {
    pub fn walk(
        &mut self,
        modules: &mut Modules,
        mut registers: FrameRegisters,
        mut pc: Pc,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<Frame> {
        let process = modules.process;
        let (mut frames, mut depth, mut past_system) = (Vec::<Frame>::new(), 0, 0);
        // A signal trampoline takes a turn of this loop without adding a frame.
        for _ in 0..2 * MAX_FRAMES {
            if is_trampoline(process, registers.ip) {
                let Some(saved) = Native::interrupted_frame(registers.sp, &mut read) else {
                    break;
                };
                (registers, pc) = (saved, Pc::Interrupted);
                continue;
            }
            let place = modules.place(registers.ip, pc);
            match &place {
                Some(place) => frames.extend(place.frames(past_system < INTERPRETER_LINE_DEPTH)),
                None if pc == Pc::Return => break,
                None => frames.push(Frame { interrupted: pc == Pc::Interrupted, ..Frame::default() }),
            }
            depth += 1;
            past_system += usize::from(frames.last().is_some_and(|frame| !frame.is_system()));
            if depth == MAX_FRAMES || !(SMALL_PAGE..USER_END).contains(&registers.sp) {
                break;
            }
            let has_rules = frames.last().is_some_and(|f| f.function_offset.is_some());
            let caller = match &place {
                Some(place) if has_rules => self.by_rules(place, registers, &mut read),
                _ => by_convention(process, registers, pc, &mut read),
            };
            let Some(caller) = caller else { break };
            (registers, pc) = (caller, Pc::Return);
        }
        frames
    }

    pub fn by_rules(
        &mut self,
        place: &Place,
        registers: FrameRegisters,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<FrameRegisters> {
        let address = match place.pc {
            Pc::Return => FrameAddress::from_return_address(place.offset)?,
            Pc::Exact | Pc::Interrupted => FrameAddress::from_instruction_pointer(place.offset),
        };
        // Some of framehop's arithmetic is unchecked, and `bp` may hold any value at all.
        let frame = FrameRegisters { bp: registers.bp.clamp(SMALL_PAGE, USER_END), ..registers };
        let unwinder = &place.binary.as_ref()?.call_frames()?.unwinder;
        Native::caller_by_rules(unwinder, &mut self.rules, address, frame, &mut |address| {
            read(address).ok_or(())
        })
    }
}

/// Steps out of code that has no call frame information.
fn by_convention(
    process: &Process,
    frame: FrameRegisters,
    pc: Pc,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<FrameRegisters> {
    // After a call through a bad pointer, or in a leaf, the return address is still where the call left it.
    let leaf = (pc != Pc::Return).then(|| Native::caller_of_leaf(frame, &mut *read)).flatten();
    leaf.filter(|caller| process.code_at(caller.ip).is_some()).or_else(|| {
        let bp = Some(frame.bp).filter(|bp| (frame.sp..USER_END).contains(bp))?;
        Some(FrameRegisters { ip: read(bp + 8)?, sp: bp + 16, bp: read(bp)?, link: 0 })
    })
}

/// Whether `ip` is at the call of `rt_sigreturn` that handlers return to.
fn is_trampoline(process: &Process, ip: u64) -> bool {
    let mut code = [0; 16];
    process.read(ip, &mut code);
    Native::TRAMPOLINES.iter().any(|trampoline| code.starts_with(trampoline))
}
