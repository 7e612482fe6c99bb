//! The bytes choose a plan for two extensions that crash in one import order.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    stressrun_fuzz::run(bytes, || {
        stressrun::Target::script("repro.py").folder(stressrun_fuzz::specimen("unique_symbol"))
    });
});
