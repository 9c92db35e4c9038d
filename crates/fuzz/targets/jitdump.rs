//! Fuzzes [`stallscope_fuzz::jitdump`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::jitdump(input);
});
