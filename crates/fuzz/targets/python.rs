//! Fuzzes [`stallscope_fuzz::python`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::python(input);
});
