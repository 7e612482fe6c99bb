//! Native stacks of programs that crash in awkward places.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::support::{Built, CRASHES, Crashed, functions};
use crate::arch::{Native, Unwinding};
use crate::exec::inspect::Frame;
use crate::exec::system::linux::inspector::Inspector;

fn stack(program: &Built, arguments: &[&str]) -> Vec<Frame> {
    let crashed = Crashed::new(&program.path, arguments);
    Inspector::default().stack(&crashed.process, crashed.registers)
}

fn crash(how: &str) -> Vec<Frame> {
    stack(&Built::new(CRASHES, &[]), &[how])
}

#[test]
fn frames_have_names_and_lines_and_include_inlined_calls() {
    let line = |text| CRASHES.lines().position(|line| line.contains(text)).map(|index| index as u32 + 1);
    for flags in [&["-g"][..], &["-g", "-gz"], &["-gdwarf-4", "-no-pie"]] {
        let frames = stack(&Built::new(CRASHES, flags), &["store"]);
        assert_eq!(functions(&frames, "program"), ["inlined", "store", "outer", "main", "_start"]);
        assert!(frames[0].file.as_ref().unwrap().ends_with("program.c"));
        assert_eq!((frames[0].inlined, frames[0].line), (true, line("*nowhere = 1")));
        assert_eq!((frames[1].inlined, frames[1].line), (false, line("the line of the crash")));
    }
}

#[test]
fn a_static_program_unwinds_without_an_index() {
    let frames = stack(&Built::new(CRASHES, &["-static"]), &["store"]);
    assert_eq!(functions(&frames, "program")[..3], ["store", "outer", "main"]);
}

#[test]
fn stripped_code_is_identified_but_not_named() {
    let frames = stack(&Built::new(CRASHES, &["-s"]), &["store"]);
    assert_eq!(functions(&frames, "program"), [""; 0]);
    let twin = Built::new(CRASHES, &[]);
    for (frame, name) in frames.iter().zip(["store", "outer", "main"]) {
        assert_eq!(frame.function_offset, Some(twin.symbol(name).start));
    }
}

#[test]
fn libc_functions_have_their_public_names() {
    let frames = crash("abort");
    assert!(functions(&frames, "libc.so.6").windows(2).any(|w| w == ["raise", "abort"]));
    assert_eq!(functions(&frames, "program")[..2], ["outer", "main"]);
}

#[test]
fn a_handler_leads_to_the_frame_that_it_interrupted() {
    let frames = crash("handler");
    let expected = ["store", "handler", "trap", "in_handler", "outer", "main"];
    assert_eq!(functions(&frames[..6], "program"), expected);
    let interrupted: Vec<_> = frames.into_iter().filter(|f| f.interrupted).collect();
    assert_eq!(functions(&interrupted, "program"), ["trap"]);
}

#[test]
fn a_call_through_a_bad_pointer_keeps_its_caller() {
    let frames = crash("wild");
    assert_eq!(frames[0], Frame::default());
    assert_eq!(functions(&frames[1..3], "program"), ["outer", "main"]);
}

#[test]
fn an_overflowed_stack_is_cut_short() {
    assert_eq!(functions(&crash("overflow"), "program"), ["recurse"; 64]);
}

#[test]
fn the_vdso_is_unwound() {
    let frames = crash("vdso");
    assert_eq!(frames[0].module, "[vdso]");
    assert_eq!(functions(&frames, "program")[..2], ["outer", "main"]);
}

#[test]
fn generated_code_is_crossed_by_its_frame_pointer() {
    let frames = crash("generated");
    assert_eq!(frames[1], Frame::default());
    let expected = ["store", "in_generated_code", "outer", "main"];
    assert_eq!(functions(&frames[..5], "program"), expected);
}

#[test]
fn a_deleted_program_is_still_read() {
    assert_eq!(functions(&crash("deleted"), "program")[..3], ["store", "outer", "main"]);
}

#[test]
fn a_library_in_our_memfd_is_unwound() {
    let library = Built::new("void relay(void (*f)(void)) { f(); }", &["-shared", "-fPIC"]);
    let mut memfd = File::from(memfd_create(c"relay.so", MFdFlags::MFD_CLOEXEC).unwrap());
    memfd.write_all(&fs::read(&library.path).unwrap()).unwrap();
    let path = format!("/proc/{}/fd/{}", std::process::id(), memfd.as_raw_fd());
    let frames = stack(&Built::new(CRASHES, &[]), &["library", &path]);
    assert_eq!(functions(&frames, "relay.so"), ["relay"]);
    assert_eq!(functions(&frames, "program")[..3], ["store", "in_library", "outer"]);
    let described = Inspector::default().describe(&frames[1].path, frames[1].offset);
    assert_eq!(described, frames[1]);
}

#[test]
fn every_way_to_a_frame_agrees() {
    let program = Built::new(CRASHES, &["-g"]);
    let mut inspector = Inspector::default();
    let earlier = Crashed::new(&program.path, &["store"]);
    let frames = inspector.stack(&earlier.process, earlier.registers);
    let crashed = Crashed::new(&program.path, &["store"]);
    let (process, registers) = (&crashed.process, crashed.registers);
    assert_eq!(inspector.stack(process, registers), frames);
    assert!(process.libraries().contains(&frames[0].path));

    let frames = &frames[1..];
    let caller = Native::caller_of_leaf(registers, |address| process.word(address)).unwrap();
    let ip = caller.ip;
    assert_eq!(inspector.frame_at(process, ip), frames[1]);
    assert_eq!(inspector.describe(program.name(), frames[1].offset), frames[1]);
    assert_eq!(inspector.address_of(process, "program", frames[1].offset), Some(ip));

    let mut copy = vec![0; 16 << 20];
    let length = process.read(caller.sp, &mut copy);
    assert!((1..copy.len()).contains(&length), "the read ends with the stack");
    assert_eq!(inspector.saved_stack(process, caller, &copy[..length]), frames[1..]);
    assert_eq!(inspector.saved_stack(process, caller, &[]), frames[1..2]);
}
