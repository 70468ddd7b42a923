//! The datasets on offer: their axes, variables and default sizes.

use crate::fields;
use crate::noise::Tile;

/// A dataset that can be generated.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Name {
    /// Three weather variables, orography and a land mask (time, lat, lon)
    Sample,
    /// Sea surface temperature, like ERA5's (time, lat, lon)
    Era5,
    /// Packed salinity, like GLORYS's (time, depth, lat, lon)
    Glorys,
    /// An ensemble forecast of air temperature (member, time, lat, lon)
    Ensemble,
    /// One band of a satellite image (y, x)
    Image,
    /// Elevation (y, x)
    Raster,
    /// Aerosol optical depth, like the array of Nguyen et al. (2023) (time, lat, lon); 17 GB before compression
    Nguyen,
}

/// What a dimension means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    Member,
    Time { step_hours: f64 },
    Depth,
    Latitude,
    Longitude,
    Northing,
    Easting,
}

/// How values are stored.
#[derive(Clone, Copy, Debug)]
pub enum StoredForm {
    /// float32 with this many bits of mantissa, since archives rarely hold all 23.
    Float { bits: u32 },
    /// int16 with CF packing.
    Packed { scale: f32, offset: f32 },
    /// uint16 with CF packing, and zero for "missing".
    Counts { scale: f32 },
    /// uint8.
    Flag,
}

/// A data variable.
pub struct Variable {
    pub name: &'static str,
    pub standard_name: &'static str,
    pub units: &'static str,
    pub stored_form: StoredForm,
    pub field: fn(&Tile) -> Vec<f32>,
    /// Whether it has only the last two axes.
    pub constant: bool,
}

/// All that defines a dataset's content, but for the seed.
pub struct Recipe {
    pub title: &'static str,
    /// The last two are the map.
    pub axes: Vec<Axis>,
    pub shape: Vec<usize>,
    /// `None` is one map.
    pub chunks: Option<Vec<usize>>,
    pub variables: Vec<Variable>,
}

impl Name {
    /// The dataset at its default size.
    pub fn recipe(self) -> Recipe {
        use Axis::{Depth, Easting, Latitude, Longitude, Member, Northing};
        let time = |step_hours| Axis::Time { step_hours };
        let float = |bits| StoredForm::Float { bits };
        let variable = |name, standard_name, units, stored_form, field| Variable {
            name,
            standard_name,
            units,
            stored_form,
            field,
            constant: false,
        };
        let recipe = |title, axes: &[Axis], shape: &[usize], variables| Recipe {
            title,
            axes: axes.to_vec(),
            shape: shape.to_vec(),
            chunks: None,
            variables,
        };
        let sea = variable("sst", "sea_surface_temperature", "K", float(18), fields::sea_temperature);
        let air = |stored_form| variable("t2m", "air_temperature", "K", stored_form, fields::air_temperature);
        match self {
            Self::Sample => {
                let constant = |variable| Variable { constant: true, ..variable };
                let variables = vec![
                    sea,
                    air(StoredForm::Packed { scale: 0.002, offset: 275.0 }),
                    variable(
                        "tp",
                        "lwe_thickness_of_precipitation_amount",
                        "m",
                        float(12),
                        fields::precipitation,
                    ),
                    constant(variable("orography", "surface_altitude", "m", float(16), fields::orography)),
                    constant(variable(
                        "land_mask",
                        "land_binary_mask",
                        "1",
                        StoredForm::Flag,
                        fields::land_mask,
                    )),
                ];
                recipe("Surface weather", &[time(6.0), Latitude, Longitude], &[64, 361, 720], variables)
            }
            Self::Era5 => recipe(
                "Sea surface temperature",
                &[time(24.0), Latitude, Longitude],
                &[120, 721, 1440],
                vec![sea],
            ),
            Self::Glorys => {
                let packed = StoredForm::Packed { scale: 0.0015, offset: 30.0 };
                let salt = variable("so", "sea_water_salinity", "1e-3", packed, fields::salinity);
                recipe(
                    "Ocean salinity",
                    &[time(24.0), Depth, Latitude, Longitude],
                    &[24, 20, 341, 720],
                    vec![salt],
                )
            }
            Self::Ensemble => {
                let axes = [Member, time(6.0), Latitude, Longitude];
                recipe("Ensemble forecast", &axes, &[20, 40, 181, 360], vec![air(float(16))])
            }
            Self::Image => {
                let (name, counts) =
                    ("surface_bidirectional_reflectance", StoredForm::Counts { scale: 0.0001 });
                let band = variable("reflectance", name, "1", counts, fields::reflectance);
                let image = recipe("Satellite image", &[Northing, Easting], &[10_000, 10_000], vec![band]);
                Recipe { chunks: Some(vec![512, 512]), ..image }
            }
            Self::Raster => {
                let height = variable("elevation", "surface_altitude", "m", float(16), fields::elevation);
                let raster = recipe("Elevation model", &[Northing, Easting], &[2048, 2048], vec![height]);
                Recipe { chunks: Some(vec![256, 256]), ..raster }
            }
            Self::Nguyen => {
                let name = "atmosphere_optical_thickness_due_to_black_carbon_ambient_aerosol";
                let soot = variable("BCEXTTAU", name, "1", float(12), fields::aerosol);
                recipe(
                    "Black carbon extinction",
                    &[time(1.0), Latitude, Longitude],
                    &[5136, 721, 1152],
                    vec![soot],
                )
            }
        }
    }
}

impl Axis {
    /// The dimension's name, and the CF attributes of its coordinate.
    pub fn description(self) -> (&'static str, &'static [(&'static str, &'static str)]) {
        match self {
            Self::Member => ("member", &[("standard_name", "realization"), ("units", "1")]),
            Self::Time { .. } => (
                "time",
                &[
                    ("standard_name", "time"),
                    ("units", "hours since 2020-06-01 00:00:00"),
                    ("calendar", "standard"),
                ],
            ),
            Self::Depth => ("depth", &[("standard_name", "depth"), ("units", "m"), ("positive", "down")]),
            Self::Latitude => ("lat", &[("standard_name", "latitude"), ("units", "degrees_north")]),
            Self::Longitude => ("lon", &[("standard_name", "longitude"), ("units", "degrees_east")]),
            Self::Northing => ("y", &[("standard_name", "projection_y_coordinate"), ("units", "m")]),
            Self::Easting => ("x", &[("standard_name", "projection_x_coordinate"), ("units", "m")]),
        }
    }

    /// The coordinate at `index` of an axis of `length`.
    pub fn coordinate(self, index: usize, length: usize) -> f64 {
        let (index, last) = (index as f64, (length - 1).max(1) as f64);
        match self {
            Self::Member => index,
            Self::Time { step_hours } => step_hours * index,
            Self::Depth => fields::depth_metres(index / last),
            Self::Latitude => 180.0 * index / last - 90.0,
            Self::Longitude => 360.0 * index / length as f64 - 180.0,
            Self::Northing => 5_000_000.0 - 10.0 * index,
            Self::Easting => 400_000.0 + 10.0 * index,
        }
    }
}

impl StoredForm {
    /// The size of a stored value.
    pub fn size(self) -> usize {
        match self {
            Self::Float { .. } => 4,
            Self::Packed { .. } | Self::Counts { .. } => 2,
            Self::Flag => 1,
        }
    }

    /// Writes `values` in their stored form, in the machine's byte order.
    pub fn store(self, values: &[f32], bytes: &mut [u8]) {
        fn each<const N: usize>(values: &[f32], bytes: &mut [u8], stored: impl Fn(f32) -> [u8; N]) {
            bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(bytes, &value)| *bytes = stored(value));
        }
        match self {
            Self::Float { bits } => {
                each(values, bytes, |it| (it.to_bits() & (u32::MAX << (23 - bits))).to_ne_bytes())
            }
            Self::Packed { scale, offset } => each(values, bytes, |it| {
                (if it.is_nan() { i16::MIN } else { ((it - offset) / scale).round() as i16 }).to_ne_bytes()
            }),
            Self::Counts { scale } => each(values, bytes, |it| ((it / scale).round() as u16).to_ne_bytes()),
            Self::Flag => each(values, bytes, |it| [it as u8]),
        }
    }
}
