//! Which axis of an array is time, which are the map, and so on.

use std::collections::HashMap;
use std::str::FromStr;

use super::{Array, Dataset, ancestors, cf, join_path};
use crate::{Error, Result};

/// What an axis means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Time,
    Member,
    Vertical,
    Y,
    X,
}

impl Role {
    const USUAL_NAMES: [(Self, &[&str]); 5] = [
        (Self::Time, &["time", "t", "valid_time", "time_counter", "times", "date", "step", "ocean_time"]),
        (Self::Member, &["member", "ensemble", "realization", "number", "ens", "member_id"]),
        (
            Self::Vertical,
            &["z", "lev", "level", "plev", "depth", "deptht", "height", "altitude", "pressure", "bottom_top"],
        ),
        (Self::Y, &["y", "lat", "latitude", "rlat", "row", "nlat", "south_north", "ydim"]),
        (Self::X, &["x", "lon", "longitude", "rlon", "col", "column", "nlon", "west_east", "xdim"]),
    ];

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        Self::USUAL_NAMES.iter().find(|(_, names)| names.contains(&name.as_str())).map(|(role, _)| *role)
    }

    /// CF 1.11, chapter 4.
    pub(crate) fn from_coordinate(coordinate: &Array) -> Option<Self> {
        let text = |name| coordinate.text_attribute(name).unwrap_or_default().trim().to_lowercase();
        let (axis, standard_name, units) = (text("axis"), text("standard_name"), text("units"));
        let direction = cf::after_degrees(&units);
        match (axis.as_str(), standard_name.as_str(), direction) {
            ("t", ..) | (_, "time", _) => Some(Self::Time),
            ("z", ..) => Some(Self::Vertical),
            ("y", ..)
            | (_, "latitude" | "grid_latitude" | "projection_y_coordinate", _)
            | (.., Some("north" | "n")) => Some(Self::Y),
            ("x", ..)
            | (_, "longitude" | "grid_longitude" | "projection_x_coordinate", _)
            | (.., Some("east" | "e")) => Some(Self::X),
            (_, "realization", _) => Some(Self::Member),
            _ if units.contains(" since ") => Some(Self::Time),
            _ if !text("positive").is_empty() || ["pa", "hpa", "millibars"].contains(&units.as_str()) => {
                Some(Self::Vertical)
            }
            _ => None,
        }
    }
}

/// The dimensions that the user gave a role: `time=step,y=row,x=col`.
#[derive(Clone, Debug, Default)]
pub struct AxisNames(Vec<(Role, String)>);

impl FromStr for AxisNames {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |item: &str| {
            let (role, dimension) = item.split_once('=')?;
            Some((Role::from_name(role.trim())?, dimension.trim().to_owned()))
        };
        text.split(',').map(parse).collect::<Option<_>>().map(Self).ok_or_else(|| {
            Error::Usage(
                "write ROLE=DIMENSION with the roles time, member, z, y and x, as in time=step,y=row".into(),
            )
        })
    }
}

/// Finds the roles of a dataset's axes: by the user's word, then by CF metadata, then by usual names.
pub struct AxisFinder<'a> {
    named: &'a AxisNames,
    coordinates: HashMap<&'a str, &'a Array>,
}

impl<'a> AxisFinder<'a> {
    /// Fails if `named` mentions a dimension that the dataset lacks.
    pub fn new(dataset: &'a Dataset, named: &'a AxisNames) -> Result<Self> {
        for (_, name) in &named.0 {
            dataset.require_dimension(name, "--axes")?;
        }
        let coordinates = dataset.arrays.iter().filter(|array| array.is_index_coordinate());
        Ok(Self { named, coordinates: coordinates.map(|array| (array.path.as_str(), array)).collect() })
    }

    /// The role of each axis of `array`. No role is given twice.
    pub fn roles(&self, array: &Array) -> Vec<Option<Role>> {
        let by_user = |name: &str| self.named.0.iter().find(|(_, it)| it == name).map(|(role, _)| *role);
        let by_metadata = |name: &str| {
            let mut paths = ancestors(array.group()).map(|group| join_path(group, name));
            Role::from_coordinate(paths.find_map(|path| self.coordinates.get(path.as_str()))?)
        };
        let mut roles = vec![None; array.dimensions.len()];
        for rule in [&by_user as &dyn Fn(&str) -> Option<Role>, &by_metadata, &Role::from_name] {
            for (axis, dimension) in array.dimensions.iter().enumerate() {
                let role = rule(&dimension.name);
                if roles[axis].is_none() && !roles.contains(&role) {
                    roles[axis] = role;
                }
            }
        }
        roles
    }
}

impl Dataset {
    /// Fails, suggesting the nearest name, unless some array has the dimension that `flag` mentions.
    pub fn require_dimension(&self, name: &str, flag: &str) -> Result<()> {
        let known = || self.arrays.iter().flat_map(|array| &array.dimensions).map(|it| it.name.as_str());
        if known().any(|it| it == name) {
            Ok(())
        } else {
            Err(Error::unknown_name("dimension", name, flag, known()))
        }
    }
}
