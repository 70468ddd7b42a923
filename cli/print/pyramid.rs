//! How a pyramid is made, as text.

use zarrsmith_converter::{Method, Pyramid};

use crate::print::table::counted;

/// One line: the levels, and which variables take which method.
pub fn summary(pyramid: &Pyramid) -> String {
    let uses = [Method::Mean, Method::Mode, Method::Nearest, Method::Sum].into_iter().filter_map(|method| {
        let paths: Vec<_> = pyramid.methods.iter().filter(|it| *it.1 == method).map(|it| &it.0[..]).collect();
        (!paths.is_empty()).then(|| format!("; {method} for {}", paths.join(", ")))
    });
    let levels = counted(pyramid.levels.into(), "level");
    format!("A pyramid of {levels} over {} and {}{}.", pyramid.y, pyramid.x, uses.collect::<String>())
}
