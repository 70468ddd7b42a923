//! The order in which people number files.

use std::cmp::Ordering;

/// Compares names with each run of digits taken as a number, so that `run2` comes before `run10`.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    parts(a).cmp(parts(b)).then_with(|| a.cmp(b))
}

/// A key for each number and each other byte. Numbers sort where digits do, the shorter first.
fn parts(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|part| {
        let digits = &part[part.iter().take_while(|&&it| it == b'0').count()..];
        if part[0].is_ascii_digit() { (b'0', digits.len(), digits) } else { (part[0], 0, part) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_value() {
        let sorted = ["r.nc", "r0.nc", "r02.nc", "r2.nc", "r2i1.nc", "r10.nc", "ra.nc"];
        assert!(sorted.is_sorted_by(|a, b| natural_order(a, b).is_lt()));
    }
}
