//! Fuzzes [`stallscope_fuzz::tracepoint`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::tracepoint(input);
});
