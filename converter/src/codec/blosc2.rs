//! One chunk of Blosc2, by c-blosc2. That is built without its plugins, so a chunk cannot make it load anything.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::sync::Once;

use blosc2_src::{BLOSC2_DPARAMS_DEFAULTS, blosc2_codec, blosc2_dparams};
use libdeflater::Decompressor;

use super::{CUT_OFF, Decoded, declared, zstd};

const HEADER_BYTES: usize = 32;
/// Where the header has its flags, the codec's number and Blosc2's further flags.
const FLAGS: usize = 2;
const CODEC: usize = 22;
const MORE_FLAGS: usize = 31;
/// Both kinds of shuffle at once mark the long header of Blosc2.
const LONG_HEADER: u8 = 0b101;
const STORED_PLAIN: u8 = 0b10;
/// A dictionary, data that lies in a file, and measurements in place of data.
const UNREADABLE_FLAGS: u8 = 0b1000_1001;
/// The top three bits of the flags name the format of the streams.
const FORMAT_SHIFT: u8 = 5;
const ZLIB_FORMAT: u8 = 3;
const ZSTD_FORMAT: u8 = 4;
const REGISTERED_FORMAT: u8 = 6;
/// A second zlib or zstd would clash with those that we link, so ours are registered under these numbers.
const OUR_ZLIB: u8 = 254;
const OUR_ZSTD: u8 = 255;
/// Higher numbers belong to plugins.
const LAST_OWN_FILTER: u8 = 4;

unsafe extern "C" fn decode_stream<const ID: u8>(
    input: *const u8,
    input_length: i32,
    out: *mut u8,
    out_length: i32,
    _meta: u8,
    _parameters: *mut blosc2_dparams,
    _chunk: *const c_void,
) -> c_int {
    let (Ok(from), Ok(to)) = (usize::try_from(input_length), usize::try_from(out_length)) else { return -1 };
    // SAFETY: c-blosc2 passes two separate buffers of these lengths, and has checked the first against the chunk's.
    let (input, out) =
        unsafe { (std::slice::from_raw_parts(input, from), std::slice::from_raw_parts_mut(out, to)) };
    let is_whole = match ID {
        OUR_ZSTD => zstd::decompress_exact(input, out).is_ok(),
        _ => Decompressor::new().zlib_decompress(input, out).is_ok_and(|length| length == to),
    };
    if is_whole { out_length } else { -1 }
}

fn start_library() {
    static STARTED: Once = Once::new();
    let codec = |compcode, decoder| blosc2_codec {
        compcode,
        compname: c"zarrsmith".as_ptr().cast_mut(),
        complib: compcode,
        version: 1,
        encoder: None,
        decoder,
    };
    // SAFETY: no other call can overlap these. The library copies each codec, and only reads its static name.
    STARTED.call_once(|| unsafe {
        blosc2_src::blosc2_init();
        blosc2_src::blosc2_register_codec(&mut codec(OUR_ZLIB, Some(decode_stream::<OUR_ZLIB>)));
        blosc2_src::blosc2_register_codec(&mut codec(OUR_ZSTD, Some(decode_stream::<OUR_ZSTD>)));
    });
}

/// Decompresses the chunk at the start of `input`, of up to `limit` bytes, into the start of `out`. Gives the length.
pub fn decompress(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let header: &[u8; HEADER_BYTES] = input.first_chunk().ok_or(CUT_OFF)?;
    let [length, stored] = [1, 3].map(|word| i32::from_le_bytes(header.as_chunks().0[word]));
    let is_readable =
        header[FLAGS] & LONG_HEADER == LONG_HEADER && header[MORE_FLAGS] & UNREADABLE_FLAGS == 0;
    if !is_readable || length <= 0 || stored < HEADER_BYTES as i32 {
        return Err("its header is malformed, or asks for a dictionary".into());
    }
    let mut chunk = Cow::from(input.get(..stored as usize).ok_or(CUT_OFF)?);
    let is_compressed = header[FLAGS] & STORED_PLAIN == 0;
    let format = Some(header[FLAGS] >> FORMAT_SHIFT).filter(|_| is_compressed);
    let has_plugin_filter = is_compressed && header[16..CODEC].iter().any(|&it| it > LAST_OWN_FILTER);
    if format == Some(REGISTERED_FORMAT) || has_plugin_filter {
        return Err("it needs one of Blosc2's own plugins, which zarrsmith lacks".into());
    }
    if let Some(format @ (ZLIB_FORMAT | ZSTD_FORMAT)) = format {
        let header = chunk.to_mut();
        header[FLAGS] = header[FLAGS] & !(u8::MAX << FORMAT_SHIFT) | REGISTERED_FORMAT << FORMAT_SHIFT;
        header[CODEC] = if format == ZLIB_FORMAT { OUR_ZLIB } else { OUR_ZSTD };
    }
    let out = declared(out, length as u64, limit)?;
    // The library writes nothing for a chunk that is marked as never written.
    if chunk.len() == HEADER_BYTES {
        out.fill(0);
    }
    start_library();
    // SAFETY: both buffers come with their true lengths, against which the library checks the chunk's offsets. The
    // context is ours alone.
    let done = unsafe {
        let context = blosc2_src::blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS);
        if context.is_null() {
            return Err("there is no memory for its decoder".into());
        }
        let (from, to) = (chunk.as_ptr().cast(), out.as_mut_ptr().cast());
        let done = blosc2_src::blosc2_decompress_ctx(context, from, stored, to, length);
        blosc2_src::blosc2_free_ctx(context);
        done
    };
    if done == length { Ok(out.len()) } else { Err("it does not decompress".into()) }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn compressed(plain: &[u8], compcode: u8, filter: u8) -> Vec<u8> {
        start_library();
        let filters = [0, 0, 0, 0, 0, filter];
        let parameters = blosc2_src::blosc2_cparams {
            compcode,
            filters,
            typesize: 4,
            blocksize: 512,
            ..Default::default()
        };
        let mut out = vec![0; plain.len() + HEADER_BYTES];
        // SAFETY: both buffers come with their true lengths.
        let length = unsafe {
            let context = blosc2_src::blosc2_create_cctx(parameters);
            let (from, to) = (plain.as_ptr().cast(), out.as_mut_ptr().cast());
            let length =
                blosc2_src::blosc2_compress_ctx(context, from, plain.len() as i32, to, out.len() as i32);
            blosc2_src::blosc2_free_ctx(context);
            length
        };
        out[..length as usize].to_vec()
    }

    #[test]
    fn damage_gives_an_error_or_stays_within_the_limit() {
        let plain: Vec<u8> = (0..500_u32).flat_map(|at| (at / 9).to_le_bytes()).collect();
        let (mut random, mut out) = (SmallRng::seed_from_u64(0), Vec::new());
        for case in 0..8 {
            let whole = compressed(&plain, case % 2, case / 2);
            assert_eq!(decompress(&whole, &mut out, 4096), Ok(plain.len()));
            assert!(out[..plain.len()] == plain);
            for _ in 0..20_000 {
                let mut damaged = whole.clone();
                for _ in 0..random.random_range(1..5) {
                    let end = if random.random() { HEADER_BYTES } else { whole.len() };
                    let values = [random.random(), random.random_range(0..5), random.random::<u8>() & 0x70];
                    damaged[random.random_range(0..end)] = values[random.random_range(0..3)];
                }
                assert!(decompress(&damaged, &mut out, 4096).unwrap_or(0) <= 4096);
            }
        }
    }
}
