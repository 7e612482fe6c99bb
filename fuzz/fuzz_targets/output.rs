//! The parsers of what a target, its loader, the agent and the kernel write.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stressrun::fuzzing::output(bytes));
