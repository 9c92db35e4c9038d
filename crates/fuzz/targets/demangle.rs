//! Fuzzes [`stallscope_fuzz::demangle`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::demangle(input);
});
