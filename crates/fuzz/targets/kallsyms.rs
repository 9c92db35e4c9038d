//! Fuzzes [`stallscope_fuzz::kallsyms`].
#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    stallscope_fuzz::kallsyms(input);
});
