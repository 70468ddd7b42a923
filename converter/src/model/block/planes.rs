//! Byte planes: all first bytes of some elements, then all second bytes, and so on.
#![allow(unsafe_code)]

/// Defines a function whose body is also compiled for AVX2, which is taken where the processor has it.
macro_rules! vectorised {
    ($(#[$doc:meta])* pub fn $name:ident($($argument:ident: $type:ty),*) $body:block) => {
        $(#[$doc])*
        pub fn $name($($argument: $type),*) {
            #[inline(always)]
            fn portable($($argument: $type),*) $body
            #[cfg(target_arch = "x86_64")]
            {
                #[target_feature(enable = "avx2")]
                fn wide($($argument: $type),*) {
                    portable($($argument),*)
                }
                if is_x86_feature_detected!("avx2") {
                    // SAFETY: the processor has the feature, and the function is otherwise safe.
                    return unsafe { wide($($argument),*) };
                }
            }
            portable($($argument),*)
        }
    };
}

vectorised! {
    /// Fills `out` with whole elements of `size` bytes from `shuffled`, starting at element `first`.
    pub fn unshuffle(shuffled: &[u8], size: usize, first: usize, out: &mut [u8]) {
        match size {
            2 => interleave::<2>(shuffled, first, out),
            4 => interleave::<4>(shuffled, first, out),
            8 => interleave::<8>(shuffled, first, out),
            _ => {
                // A damaged file can give a size of gigabytes, of which `out` holds no element.
                for byte in 0..size.min(out.len()) {
                    let plane = &shuffled[byte * (shuffled.len() / size) + first..];
                    out.chunks_exact_mut(size).zip(plane).for_each(|(element, value)| element[byte] = *value);
                }
            }
        }
    }
}

vectorised! {
    /// Fills `out` with the planes of `elements`, which have `size` bytes each.
    pub fn shuffle(elements: &[u8], size: usize, out: &mut [u8]) {
        match size {
            2 => separate::<2>(elements, out),
            4 => separate::<4>(elements, out),
            8 => separate::<8>(elements, out),
            _ => {
                for (byte, plane) in out.chunks_mut((elements.len() / size).max(1)).enumerate() {
                    plane.iter_mut().zip(elements.chunks_exact(size)).for_each(|(value, it)| *value = it[byte]);
                }
            }
        }
    }
}

#[inline(always)]
fn interleave<const SIZE: usize>(shuffled: &[u8], first: usize, out: &mut [u8]) {
    let elements = out.as_chunks_mut::<SIZE>().0;
    let count = elements.len();
    let planes: [&[u8]; SIZE] =
        std::array::from_fn(|byte| &shuffled[byte * (shuffled.len() / SIZE) + first..][..count]);
    for position in 0..count {
        for byte in 0..SIZE {
            elements[position][byte] = planes[byte][position];
        }
    }
}

#[inline(always)]
fn separate<const SIZE: usize>(elements: &[u8], mut out: &mut [u8]) {
    let elements = elements.as_chunks::<SIZE>().0;
    let count = elements.len();
    let planes: [&mut [u8]; SIZE] = std::array::from_fn(|_| {
        let (plane, rest) = std::mem::take(&mut out).split_at_mut(count);
        out = rest;
        plane
    });
    for position in 0..count {
        for byte in 0..SIZE {
            planes[byte][position] = elements[position][byte];
        }
    }
}
