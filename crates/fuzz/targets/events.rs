//! Fuzzes [`stallscope_fuzz::events`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = stallscope_fuzz::events(input));
