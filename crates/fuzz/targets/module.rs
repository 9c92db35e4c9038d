//! Fuzzes [`stallscope_fuzz::module`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::module(input);
});
