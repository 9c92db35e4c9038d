//! Fuzzes [`stallscope_fuzz::spe`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::spe(input);
});
