//! The bytes choose a plan for two threads that can take the same last job.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    stressrun_fuzz::run(bytes, || {
        stressrun::Target::command(["./main"]).folder(stressrun_fuzz::specimen("check_then_act"))
    });
});
