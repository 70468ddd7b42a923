//! Strings in a chunk: the `vlen-utf8` and `vlen-bytes` codecs, and NumPy's UTF-32.

use crate::model::block::Heap;

/// The text of one little-endian UTF-32 element, without its padding.
pub fn decode_utf32(element: &[u8]) -> Option<String> {
    let units = element.as_chunks().0;
    let length = units.iter().rposition(|unit| *unit != [0; 4]).map_or(0, |last| last + 1);
    units[..length].iter().map(|unit| char::from_u32(u32::from_le_bytes(*unit))).collect()
}

/// The `count` strings of a `vlen-utf8` or `vlen-bytes` chunk: a count, then each length and its bytes.
pub fn split_strings(chunk: &[u8], count: u64) -> Option<Vec<&[u8]>> {
    let (stated, mut rest) = chunk.split_first_chunk()?;
    if u64::from(u32::from_le_bytes(*stated)) != count || (rest.len() as u64) < 4 * count {
        return None;
    }
    let mut strings = Vec::with_capacity(count as usize);
    for _ in 0..count {
        let (length, tail) = rest.split_first_chunk()?;
        let (string, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        strings.push(string);
        rest = tail;
    }
    rest.is_empty().then_some(strings)
}

/// The reverse of [`split_strings`], for elements of `handle_size` bytes that refer to strings in `heap`.
pub fn join_strings(handles: &[u8], handle_size: usize, heap: &Heap) -> Vec<u8> {
    let handles = handles.chunks_exact(handle_size);
    // Growing by doubling would take up to twice the memory that the plan counts on.
    let length: usize = handles.clone().map(|handle| 4 + heap.with(handle, <[u8]>::len)).sum();
    let mut joined = Vec::with_capacity(4 + length);
    joined.extend((handles.len() as u32).to_le_bytes());
    for handle in handles {
        heap.with(handle, |text| {
            joined.extend((text.len() as u32).to_le_bytes());
            joined.extend_from_slice(text);
        });
    }
    joined
}
