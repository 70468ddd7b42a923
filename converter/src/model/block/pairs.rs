//! Shuffles elements of two bytes while they are copied, which saves a pass over each chunk of packed data.
//!
//! The compiler's own code for this is slower than two passes, so there is no portable twin.
#![allow(unsafe_code)]

/// Shorter rows wait on memory, and a plain copy keeps more of them under way.
pub const SHORTEST_ROW: u64 = 128;

/// The processor does not foresee the jump from row to row, so rows are requested this far in advance.
pub const ROWS_AHEAD: usize = 8;

/// Puts the first byte of each of at least [`SHORTEST_ROW`] elements in one plane, and the second in another.
/// Meanwhile the bytes that lie `ahead` of them are brought into the cache.
pub type Splitter = fn(elements: &[u8], ahead: usize, first: &mut [u8], second: &mut [u8]);

/// None if the processor has no fast way.
pub fn splitter() -> Option<Splitter> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the feature, and the function is otherwise safe.
        return Some(|elements, ahead, first, second| unsafe { split(elements, ahead, first, second) });
    }
    None
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn split(elements: &[u8], ahead: usize, first: &mut [u8], second: &mut [u8]) {
    use std::arch::x86_64::*;
    /// So many elements fill one vector of each plane.
    const GROUP: usize = 32;

    let (count, mask) = (elements.len() / 2, _mm256_set1_epi16(0xff));
    // Packing works within each half of a vector, so the quarters come out as 0, 2, 1, 3.
    let pack = |a, b| _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi16(a, b));
    let coming = elements.as_ptr().wrapping_add(ahead);
    // SAFETY: a prefetch is a hint, which is harmless at any address.
    #[allow(unused_unsafe, reason = "Rust 1.91 requires it")]
    let request = |at: usize| unsafe { _mm_prefetch::<_MM_HINT_T1>(coming.wrapping_add(2 * at).cast()) };
    request(count - 1);
    for at in (0..count).step_by(GROUP) {
        request(at);
        // The last group overlaps the one before.
        let at = at.min(count - GROUP);
        let [a, b]: [__m256i; 2] = bytemuck::pod_read_unaligned(&elements[2 * at..][..2 * GROUP]);
        let low = pack(_mm256_and_si256(a, mask), _mm256_and_si256(b, mask));
        let high = pack(_mm256_srli_epi16::<8>(a), _mm256_srli_epi16::<8>(b));
        first[at..][..GROUP].copy_from_slice(bytemuck::bytes_of(&low));
        second[at..][..GROUP].copy_from_slice(bytemuck::bytes_of(&high));
    }
}
