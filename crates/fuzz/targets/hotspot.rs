//! Fuzzes [`stallscope_fuzz::hotspot`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::hotspot(input);
});
