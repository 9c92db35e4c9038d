//! Fuzzes [`stallscope_fuzz::unwind`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::unwind(input);
});
