//! The target of `./just fuzz`.
#![no_main]

use std::sync::LazyLock;

/// The first bytes of the inputs to try, which name their parsers. Empty for all.
static PARSERS: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::env::var("PARSERS").unwrap_or_default().into_bytes());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if PARSERS.is_empty() || input.first().is_some_and(|it| PARSERS.contains(it)) {
        zarrsmith_fuzz::parse(input);
    }
});
