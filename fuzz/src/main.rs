//! The target of `./just fuzz`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    zarrsmith_fuzz::parse(input);
});
