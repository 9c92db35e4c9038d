//! Fuzzes [`stallscope_fuzz::perf_data`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::perf_data(input);
});
