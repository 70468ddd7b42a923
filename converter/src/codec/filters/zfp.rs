//! The ZFP filter. Its parameters are a version, then ZFP's own header; a chunk is the bare stream.
//!
//! zfp-rs is a port that gives the same bits as the C library, whose bindings need libclang to build. Unlike that
//! library, it also checks each read against the end of a damaged stream.

use bytemuck::Pod;
use zfp_rs::{ZfpBitStream, ZfpConfig, ZfpFieldMut, ZfpHeader, ZfpHeaderMask, ZfpScalar, ZfpScalarType};

use crate::codec::{CUT_OFF, Decoded, declared};

fn header(values: &[u32], spell: fn(u32) -> [u8; 4]) -> Option<ZfpHeader> {
    let bytes: Vec<_> = values.get(1..)?.iter().copied().flat_map(spell).collect();
    ZfpBitStream::from_bytes(&bytes).ok()?.read_header(ZfpHeaderMask::all()).ok()
}

/// Decodes up to `limit` bytes into the start of `out`, and gives the length.
pub fn decode(values: &[u32], input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    // A big-endian machine leaves the header's bytes in its own order, and its dataset wants the numbers so too.
    let little = header(values, u32::to_le_bytes);
    let found = little.or_else(|| header(values, u32::to_be_bytes)).and_then(|it| it.metadata.zip(it.config));
    let (field, config) = found.ok_or("its parameters are damaged, or of an unknown version")?;
    let (size, unpack): (usize, Unpack) = match field.scalar_type {
        ZfpScalarType::I32 => (4, unpack::<i32>),
        ZfpScalarType::I64 => (8, unpack::<i64>),
        ZfpScalarType::F32 => (4, unpack::<f32>),
        ZfpScalarType::F64 => (8, unpack::<f64>),
    };
    let length = field.dims.iter().fold(size as u64, |bytes, &it| bytes.saturating_mul(it.max(1) as u64));
    let out = declared(out, length, limit)?;
    unpack(&config, field.dims, input, out)?;
    if little.is_none() {
        out.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    Ok(out.len())
}

type Unpack = fn(&ZfpConfig, [usize; 4], &[u8], &mut [u8]) -> Decoded<()>;

fn unpack<T: ZfpScalar + Pod>(
    config: &ZfpConfig,
    dims: [usize; 4],
    input: &[u8],
    out: &mut [u8],
) -> Decoded<()> {
    let mut numbers = vec![T::zeroed(); out.len() / size_of::<T>()];
    let mut field = ZfpFieldMut::new(&mut numbers, dims).map_err(|it| it.to_string())?;
    let mut stream = ZfpBitStream::from_bytes(input).map_err(|it| it.to_string())?;
    stream.decompress(config, &mut field).ok().filter(|end| *end <= stream.capacity()).ok_or(CUT_OFF)?;
    out.copy_from_slice(bytemuck::cast_slice(&numbers));
    Ok(())
}
