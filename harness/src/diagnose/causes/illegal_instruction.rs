//! The CPU does not have an instruction that a library uses.

use super::Found;
use crate::arch::{Native, Processor, Refusal};
use crate::diagnose::phrases::listed;
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::engine::Halt;
use crate::exec::emulator;
use crate::exec::inspect::{Frame, Library};

const GENERATIONS: &[&str] = Native::GENERATIONS;

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let (failure, model) = (&inquiry.subject.failure, inquiry.subject.plan().cpu.as_deref());
    // A handler, such as Python's faulthandler, raises the signal again from further in.
    let interrupted = failure.frames().iter().rfind(|frame| frame.interrupted);
    let faulted = interrupted.or(failure.frames().first().filter(|_| failure.address.is_some()));
    if failure.signal.as_deref() != Some("SIGILL") || faulted.is_none() && !failure.frames().is_empty() {
        // The failure may be the emulator's own, as when it lacks a system call.
        if let Some(oldest) = model.map(|_| oldest_that_passes(inquiry)).transpose()?.flatten() {
            inquiry.engine.note(format!("{} under emulation: {oldest}", failure.title));
        }
        return Ok(None);
    }
    let cpu = model.map_or("this machine's CPU".into(), |model| format!("a {model} CPU"));
    let advice = "use a build for older CPUs, or a newer CPU; the library should check for the extension before it uses it";
    let Some((frame, Refusal { text, extensions })) = faulted.and_then(|frame| Some((frame, decode(frame)?)))
    else {
        let oldest = model.map(|_| oldest_that_passes(inquiry)).transpose()?.flatten();
        let summary = format!("{cpu} refused an instruction, which could not be read");
        return Ok(Some(Cause::suspected(CauseKind::IllegalInstruction, summary, advice).with(oldest)));
    };
    let function = frame.function.as_ref().map_or(String::new(), |function| format!(" in {function}"));
    let place =
        format!("{} at offset {:#x}{function}", inquiry.owners.label(frame.path.as_ref()), frame.offset);
    if extensions.is_empty() {
        let summary =
            format!("{place} holds a trap that no CPU runs (`{text}`), so no CPU feature is missing");
        let advice = "look for a failed check, undefined behaviour or a wild jump that leads there";
        return Ok(Some(Cause::suspected(CauseKind::IllegalInstruction, summary, advice)));
    }
    let extensions = listed(extensions);
    let summary = format!("{place} runs `{text}`, which needs {extensions}, and {cpu} refuses it");
    let cause = Cause::suspected(CauseKind::IllegalInstruction, summary, advice).confirmed_if(true);
    // What was observed stands, even if the search for a model is cut short.
    Ok(Some(cause.with(oldest_that_passes(inquiry).ok().flatten())))
}

fn decode(frame: &Frame) -> Option<Refusal> {
    let library = Library::open(frame.path.as_ref())?;
    Native::refusal(library.bytes_from(frame.offset)?, frame.offset)
}

fn oldest_that_passes(inquiry: &mut Inquiry) -> Result<Option<String>, Halt> {
    if emulator::models(inquiry.target(), GENERATIONS).is_err() {
        return Ok(None);
    }
    let failing = GENERATIONS.iter().position(|&model| inquiry.subject.plan().cpu.as_deref() == Some(model));
    let mut failed = Vec::new();
    for model in &GENERATIONS[failing.map_or(0, |at| at + 1)..] {
        match inquiry.passes(&inquiry.changing(|plan| plan.cpu = Some((*model).into())))? {
            Ok(false) => failed.push((*model).to_owned()),
            Ok(true) if failed.is_empty() => {
                return Ok(Some(format!("the oldest model that passes is {model}")));
            }
            Ok(true) => {
                return Ok(Some(format!(
                    "the oldest model that passes is {model}; it also fails on {}",
                    listed(failed)
                )));
            }
            Err(_) => return Ok(None),
        }
    }
    Ok(Some(format!("no model that qemu emulates passes, up to {}", GENERATIONS[GENERATIONS.len() - 1])))
}
