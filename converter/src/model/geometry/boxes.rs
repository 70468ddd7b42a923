//! Sets of boxes.

use super::Region;

/// The least box that holds all of `boxes`, if there are any.
pub fn hull(boxes: impl IntoIterator<Item = Region>) -> Option<Region> {
    boxes.into_iter().reduce(|a, b| {
        Region::from_ranges(a.ranges().zip(b.ranges()).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)))
    })
}

/// Joins those of some disjoint boxes that share a whole face, and sorts them.
pub fn coalesce(boxes: &mut Vec<Region>) {
    for axis in (0..boxes.first().map_or(0, |it| it.start.len())).rev() {
        fn across(region: &Region, axis: usize) -> impl Iterator<Item = (&u64, &u64)> {
            region.start.iter().zip(&region.shape).enumerate().filter(move |it| it.0 != axis).map(|it| it.1)
        }
        boxes.sort_by(|a, b| across(a, axis).cmp(across(b, axis)).then(a.start[axis].cmp(&b.start[axis])));
        boxes.dedup_by(|next, kept| {
            let adjoins = kept.start[axis].checked_add(kept.shape[axis]) == Some(next.start[axis])
                && across(kept, axis).eq(across(next, axis));
            kept.shape[axis] += if adjoins { next.shape[axis] } else { 0 };
            adjoins
        });
    }
    boxes.sort_by(|a, b| a.start.cmp(&b.start));
}

/// The box that holds one index.
pub fn unit_box(index: &[u64]) -> Region {
    Region { start: index.to_vec(), shape: vec![1; index.len()] }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn joined_boxes_hold_the_same_indices_and_a_full_box_is_one() {
        let mut random = SmallRng::seed_from_u64(1);
        for round in 0..200 {
            let whole = Region::from_ranges((0..round % 4).map(|_| 2..random.random_range(3..8)));
            let share = *[0.3, 0.8, 1.0].choose(&mut random).unwrap();
            let indices: Vec<_> = whole.indices().filter(|_| random.random_bool(share)).collect();
            let mut boxes: Vec<_> = indices.iter().map(|index| unit_box(index)).collect();
            boxes.shuffle(&mut random);
            coalesce(&mut boxes);
            let mut found: Vec<_> = boxes.iter().flat_map(Region::indices).collect();
            found.sort();
            assert_eq!(found, indices);
            assert!(share < 1.0 || boxes == [whole]);
        }
    }
}
