//! The reference system of a pyramid's map, as the `proj` convention names it. A doubtful one is left out.

use crate::model::references::{Lookup, named_in};
use crate::model::{Array, Attributes, Dataset, ancestors, cf, split_path};

const CODE: &str = "proj:code";
const WKT2: &str = "proj:wkt2";
/// The parameters of WGS 84, each with how far a file may round it. GRS 80 has an inverse flattening of 298.2572221.
const WGS84: [(&str, f64, f64); 4] = [
    ("semi_major_axis", 6_378_137.0, 0.01),
    ("semi_minor_axis", 6_356_752.314_245, 0.00005),
    ("inverse_flattening", 298.257_223_563, 0.000_000_7),
    ("longitude_of_prime_meridian", 0.0, 0.0),
];
const DATUM_NAMES: [&str; 5] = [
    "horizontal_datum_name",
    "geographic_crs_name",
    "geographic_coordinate_system_name",
    "reference_ellipsoid_name",
    "datum",
];

/// The name and the value of the `proj` attribute for `array`, whose y and x `axes` have these `coordinates`.
pub(super) fn reference_system(
    dataset: &Dataset,
    array: &Array,
    axes: [usize; 2],
    coordinates: [Option<&Array>; 2],
) -> Option<(&'static str, String)> {
    let is_geographic =
        coordinates[0].is_some_and(cf::is_latitude) && coordinates[1].is_some_and(cf::is_longitude);
    let groups = ancestors(array.group()).filter_map(|path| dataset.groups.iter().find(|it| it.path == path));
    let nodes: Vec<_> = [&array.attributes].into_iter().chain(groups.map(|it| &it.attributes)).collect();
    let Some(mapping) = grid_mapping(dataset, array, axes)? else {
        let stated = |it: &&Attributes| {
            [WKT2, CODE].into_iter().find_map(|key| Some((key, text(it, key)?.to_owned())))
        };
        let is_wgs84 = is_geographic && nodes.iter().all(|it| may_be_wgs84(it));
        return nodes.iter().find_map(stated).or_else(|| is_wgs84.then(|| (CODE, "EPSG:4326".into())));
    };
    let wkt = ["crs_wkt", "spatial_ref"].into_iter().find_map(|key| text(&mapping.attributes, key));
    let kind = cf::word(mapping, "grid_mapping_name");
    let names_degrees =
        kind == "latitude_longitude" || (kind.is_empty() && wkt.is_some_and(|it| it.starts_with("GEO")));
    let names_projection =
        !names_degrees && (!kind.is_empty() || wkt.is_some_and(|it| it.starts_with("PROJ")));
    let is_projected = coordinates.into_iter().flatten().any(|it| {
        cf::word(it, "standard_name").starts_with("projection_")
            || ["m", "km", "meter", "metre"].contains(&cf::word(it, "units").trim_end_matches('s'))
    });
    if (names_degrees && is_projected) || (names_projection && is_geographic) {
        return None;
    }
    let Some(wkt) = wkt else {
        let code = text(&mapping.attributes, "epsg_code").filter(|it| it.starts_with("EPSG:"));
        let is_wgs84 = names_degrees && is_geographic && may_be_wgs84(&mapping.attributes);
        return code.or(is_wgs84.then_some("EPSG:4326")).map(|it| (CODE, it.to_owned()));
    };
    if wkt.split_once('[')?.0.ends_with("CRS") {
        return Some((WKT2, wkt.to_owned()));
    }
    // The convention has no place for WKT 1, whose last element names the whole system.
    let code: u32 = wkt.rsplit_once("AUTHORITY[\"EPSG\",\"")?.1.strip_suffix("\"]]")?.parse().ok()?;
    Some((CODE, format!("EPSG:{code}")))
}

fn text<'a>(attributes: &'a Attributes, key: &str) -> Option<&'a str> {
    attributes.get(key)?.value.as_str().map(str::trim)
}

/// The grid mapping that places the `axes` of `array`, if there is any. The outer none means that it is unknown.
fn grid_mapping<'a>(dataset: &'a Dataset, array: &'a Array, axes: [usize; 2]) -> Option<Option<&'a Array>> {
    let find = |name: &str| Lookup::new(dataset).find(array.group(), name).map(|it| &dataset.arrays[it]);
    let stated = array.text_attribute("grid_mapping").unwrap_or_default();
    if !stated.contains(':') {
        if let Some(name) = named_in(&array.attributes, "grid_mapping").next() {
            return find(name).map(Some);
        }
        // rioxarray's files can have a mapping that no variable names.
        let is_mapping = |it: &&Array| {
            ["grid_mapping_name", "crs_wkt", "spatial_ref"].iter().any(|key| it.attributes.contains_key(*key))
                && ancestors(array.group()).any(|group| group == it.group())
        };
        let mut mappings = dataset.arrays.iter().filter(is_mapping);
        return Some(mappings.next()).filter(|_| mappings.next().is_none());
    }
    // The long form, "wgs: lat lon osgb: x y", lists the coordinates that each mapping is for.
    let (spaced, mut mappings) = (stated.replace(':', ": "), Vec::<(&str, Vec<&str>)>::new());
    for word in spaced.split([' ', ',', '\t', '\n']) {
        match (word.strip_suffix(':'), mappings.last_mut()) {
            (Some(name), _) => mappings.push((name, Vec::new())),
            (None, Some((_, coordinates))) => coordinates.push(split_path(word).1),
            (None, None) => {}
        }
    }
    let is_for_axes = |coordinates: &[&str]| {
        axes.iter().all(|&it| coordinates.contains(&array.dimensions[it].name.as_str()))
    };
    find(mappings.iter().find(|(_, coordinates)| is_for_axes(coordinates))?.0).map(Some)
}

/// Whether no attribute tells of another ellipsoid, datum or prime meridian.
fn may_be_wgs84(attributes: &Attributes) -> bool {
    let has_parameters = WGS84.iter().all(|(key, wanted, tolerance)| {
        let is_near = |it: f64| (it - wanted).abs() <= *tolerance || it == f64::from(*wanted as f32);
        cf::number(attributes, key).is_none_or(is_near)
    });
    let is_named = DATUM_NAMES.iter().filter_map(|key| text(attributes, key)).all(|name| {
        let name = name.to_lowercase().replace([' ', '_', '-'], "");
        ["wgs84", "wgs1984", "worldgeodeticsystem1984"].iter().any(|it| name.contains(it))
    });
    let shifts = attributes.get("towgs84").map(|it| it.reals());
    let is_unshifted = shifts.is_none_or(|it| it.is_some_and(|all| all.iter().all(|it| *it == 0.0)));
    has_parameters && is_named && is_unshifted && !attributes.contains_key("earth_radius")
}
