//! Fuzzes [`stallscope_fuzz::rawdata`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::rawdata(input);
});
