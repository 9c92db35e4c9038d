//! Fuzzes [`stallscope_fuzz::fdinfo`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::fdinfo(input);
});
