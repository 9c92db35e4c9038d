//! Fuzzes [`stallscope_fuzz::events`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::events(input);
});
