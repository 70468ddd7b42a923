//! From a store's documents to a dataset, with the masks and dimensions that xarray sees.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::element::parse_type_string;
use super::extras::{self, ArrayExtras, DIMENSIONS, EXTRAS, GroupExtras, NCZARR_RECORDS, Types};
use super::tree::Node;
use super::{ArrayMetadata, Form, Tree, fill, json};
use crate::Result;
use crate::error::Place;
use crate::layout::ZarrFormat;
use crate::machine::{MetadataSize, budget};
use crate::model::{
    Array, Attribute, Attributes, DataType, Dataset, Dimension, FILL_VALUE, Finding, Group, Rounding,
    SOURCE_FILL_VALUE, Scalar, shown, source_fill_value, split_path,
};

/// The memory of one [`ArrayMetadata`], with its lists.
const ARRAY_METADATA_BYTES: u64 = 1 << 10;
/// Starts a note about a variable that an earlier conversion left out.
const LEFT_OUT: &str = "left out of the source: ";

/// A store's dataset, and what we recorded beside it.
#[derive(Default)]
pub struct Description {
    pub dataset: Dataset,
    pub provenance: Option<Value>,
    pub skipped: Vec<Finding>,
    pub notes: Vec<Finding>,
}

impl Description {
    /// The notes that hold for a copy of the store too: it lacks the same variables. All other notes are about the
    /// conversion that made the store, and stay behind.
    pub fn inherited_notes(&self) -> Vec<Finding> {
        let earlier = self.notes.iter().filter(|it| it.reason.starts_with(LEFT_OUT)).cloned();
        let left_out = |it: &Finding| Finding::new(&it.path, format!("{LEFT_OUT}{}", it.reason));
        earlier.chain(self.skipped.iter().map(left_out)).collect()
    }
}

impl Tree {
    /// The store's dataset, and the folder and metadata of each of its arrays.
    pub fn describe(&self, location: &str) -> Result<(Description, Vec<(String, ArrayMetadata)>)> {
        let size_of_node =
            |node: &Node| MetadataSize { nodes: 1, ..MetadataSize::of_json(&node.attributes.text()) };
        let size = self.nodes.values().map(size_of_node).fold(MetadataSize::default(), |sum, it| sum + it);
        budget::require(location, size.loaded_bytes() + size.nodes * ARRAY_METADATA_BYTES, &size)?;

        let given = self.nodes.values().filter_map(dimension_names).flatten();
        let mut describer = Describer {
            format: self.format,
            description: Description::default(),
            taken: given.filter_map(|name| name.as_str().map(str::to_owned)).collect(),
            unnamed: HashMap::new(),
        };
        describer.description.dataset.format = format!("Zarr v{}", self.format);
        let (mut by_group, mut arrays) = (HashMap::new(), Vec::new());
        for (folder, node) in &self.nodes {
            if !node.is_array {
                by_group.insert(folder.as_str(), describer.add_group(folder, node, location)?);
                continue;
            }
            let path = if folder.is_empty() {
                describer.description.dataset.groups.push(Group::default());
                lone_name(location)
            } else {
                folder
            };
            let (group, name) = split_path(path);
            let extras = by_group.get_mut(group).and_then(|it| it.arrays.remove(name)).unwrap_or_default();
            match ArrayMetadata::parse(&node.fields.value(), self.format) {
                Ok(metadata) => {
                    describer.add_array(path, node, &metadata, extras);
                    arrays.push((folder.clone(), metadata));
                }
                Err(reason) => describer.description.dataset.unsupported.push(Finding::new(path, reason)),
            }
        }
        Ok((describer.description, arrays))
    }

    /// The variables that the store lacks for their type or their filter, which may since have become readable.
    pub fn once_unsupported(&self) -> Vec<String> {
        let skipped = self.nodes.get("").map(|root| extras::parse_findings(&root.attribute(extras::SKIPPED)));
        let is_lacking =
            |path: &str| !self.nodes.contains_key(path) && !self.nodes.contains_key(&format!("0/{path}"));
        let is_meant = |it: &Finding| it.reason.ends_with("no Zarr form") || it.reason.contains(" filter ");
        skipped
            .into_iter()
            .flatten()
            .filter(|it| is_meant(it) && is_lacking(&it.path))
            .map(|it| it.path)
            .collect()
    }

    /// How the store was made, if we wrote it.
    pub fn provenance(&self, location: &str) -> Result<Option<Value>> {
        let Some(root) = self.nodes.get("").filter(|root| !root.is_array) else { return Ok(None) };
        Ok(parse_extras(root.attribute(EXTRAS), "", location)?.provenance)
    }
}

fn parse_extras(value: Value, group: &str, location: &str) -> Result<GroupExtras> {
    let place = Place::file(location);
    if value["version"].as_u64() > Some(extras::VERSION.into()) {
        return Err(place.error("was written by a newer zarrsmith", "Upgrade to read it."));
    }
    let extras = Option::<GroupExtras>::deserialize(value).map(Option::unwrap_or_default);
    extras
        .map_err(|error| place.damaged(format_args!("attribute {EXTRAS} of group {}: {error}", shown(group))))
}

fn dimension_names(node: &Node) -> Option<Vec<Value>> {
    match Some(node.field("dimension_names"))
        .filter(|it| !it.is_null())
        .unwrap_or_else(|| node.attribute(DIMENSIONS))
    {
        Value::Array(names) => Some(names),
        _ => None,
    }
}

/// An array that is a whole store is named after its folder.
fn lone_name(location: &str) -> &str {
    let name =
        split_path(location.trim_end_matches('/')).1.trim_end_matches(".zip").trim_end_matches(".zarr");
    if name.chars().all(|it| it == '.') { "data" } else { name }
}

/// Takes out the records of types, and puts back the attributes that ours had `displaced`.
fn typed(mut values: Map<String, Value>, mut types: Types, displaced: Map<String, Value>) -> Attributes {
    let recorded = values.shift_remove(extras::TYPES).unwrap_or_default();
    types.extend(Types::deserialize(&recorded["types"]).unwrap_or_default());
    let attributes = values.into_iter().chain(displaced).map(|(name, value)| {
        let is_non_finite = json::is_non_finite(&value);
        let mut attribute = Attribute::untyped(json::unmark(value));
        // Someone may have changed the value since its type was recorded.
        let suits = |scalar: &Scalar| {
            attribute.items().iter().all(|it| it.is_object() || it.is_array() || scalar.encode(it).is_some())
        };
        let scalar = types.get(&name).and_then(|text| parse_type_string(text)).filter(suits);
        attribute.scalar = scalar.or(is_non_finite.then_some(Scalar::F64));
        (name, attribute)
    });
    attributes.collect()
}

struct Describer {
    format: ZarrFormat,
    description: Description,
    /// The names of dimensions, given or invented.
    taken: HashSet<String>,
    /// Each `phony_dim_N` by its length, and by how many such axes come before it in an array.
    unnamed: HashMap<(u64, usize), String>,
}

impl Describer {
    fn is_ours(&self) -> bool {
        self.description.provenance.is_some()
    }

    /// The attributes of `node` without the one called `left_out`.
    fn own_attributes(&self, node: &Node, left_out: &str) -> Map<String, Value> {
        let is_own = |name: &str| name != left_out && (self.is_ours() || !NCZARR_RECORDS.contains(&name));
        let all = node.attributes.object().unwrap_or_default().0.into_iter();
        all.filter(|(name, _)| is_own(name)).map(|(name, text)| (name, text.value())).collect()
    }

    fn add_group(&mut self, path: &str, node: &Node, location: &str) -> Result<GroupExtras> {
        let mut extras = parse_extras(node.attribute(EXTRAS), path, location)?;
        if path.is_empty() {
            self.description.provenance = extras.provenance.take();
        }
        let mut values = self.own_attributes(node, EXTRAS);
        if path.is_empty() && self.is_ours() {
            let mut take =
                |name: &str| extras::parse_findings(&values.shift_remove(name).unwrap_or_default());
            (self.description.skipped, self.description.notes) = (take(extras::SKIPPED), take(extras::NOTES));
        }
        let attributes = typed(values, Types::new(), std::mem::take(&mut extras.displaced));
        self.description.dataset.groups.push(Group { path: path.to_owned(), attributes });
        Ok(extras)
    }

    fn add_array(&mut self, path: &str, node: &Node, metadata: &ArrayMetadata, extras: ArrayExtras) {
        let values = self.own_attributes(node, DIMENSIONS);
        let names = dimension_names(node).filter(|names| names.len() == metadata.shape.len());
        let dimensions = self.dimensions(&metadata.shape, names.as_deref(), &extras.unlimited);
        let data_type = metadata.element.data_type.clone();
        let mut array = Array::new(path.to_owned(), metadata.shape.clone(), dimensions, data_type);
        array.attributes = typed(values, extras.types, extras.displaced);
        // A store of version 0.1 has the fill value of a record as an object.
        if let Some(fill) = array.attributes.get(SOURCE_FILL_VALUE).filter(|it| it.value.is_object()).cloned()
        {
            array.attributes.insert(SOURCE_FILL_VALUE.into(), source_fill_value(fill));
        }
        array.storage = metadata.storage();
        array.unwritten = metadata.fill.clone().filter(|_| !array.data_type.is_variable());

        // xarray cannot open an array without names, so there a fill of zero is only zarr-python's default.
        let fill_is_mask = |fill: &Vec<u8>| match (self.format, &array.data_type) {
            (ZarrFormat::V3, _) => extras.masked,
            (ZarrFormat::V2, DataType::Record(_)) => false,
            (ZarrFormat::V2, _) => names.is_some() || fill.iter().any(|&byte| byte != 0),
        };
        let fill = metadata.fill.clone().filter(fill_is_mask);
        self.set_mask(&mut array, fill);
        self.adopt_form(&mut array, metadata.element.form);
        self.description.dataset.arrays.push(array);
    }

    fn dimensions(&mut self, shape: &[u64], names: Option<&[Value]>, unlimited: &[usize]) -> Vec<Dimension> {
        let dimension = |(axis, &length): (usize, &u64)| {
            let given = names.and_then(|names| names[axis].as_str()).filter(|name| !name.is_empty());
            let name = given.map(str::to_owned).unwrap_or_else(|| {
                let key = (length, shape[..axis].iter().filter(|&&earlier| earlier == length).count());
                let invent = || {
                    let mut names = (0_u64..).map(|number| format!("phony_dim_{number}"));
                    names.find(|name| self.taken.insert(name.clone())).unwrap_or_default()
                };
                self.unnamed.entry(key).or_insert_with(invent).clone()
            });
            Dimension { name, unlimited: unlimited.contains(&axis) }
        };
        shape.iter().enumerate().map(dimension).collect()
    }

    /// A `fill` that is a mask overrides the attribute, as in xarray.
    fn set_mask(&mut self, array: &mut Array, fill: Option<Vec<u8>>) {
        let attribute = array.attributes.get(FILL_VALUE);
        let stated = attribute.and_then(|it| fill::from_attribute(&array.data_type, &it.value));
        let is_overridden = fill.is_some() && stated.is_some() && fill != stated;
        let mask = fill.or(stated);
        let removed = mask.as_ref().and_then(|_| array.attributes.shift_remove(FILL_VALUE));
        if let Some(attribute) = removed.filter(|_| is_overridden) {
            let reason = format!(
                "xarray masks its fill_value and not its _FillValue {}; kept in {SOURCE_FILL_VALUE}",
                attribute.value
            );
            self.description.dataset.notes.push(Finding::new(&array.path, reason));
            array.attributes.insert(SOURCE_FILL_VALUE.into(), attribute);
        }
        if !self.is_ours() || array.attributes.contains_key(FILL_VALUE) {
            array.take_mask(Rounding::Nearest, &mut self.description.dataset.notes);
        }
        array.mask = mask.or(array.mask.take());
        array.declare_missing_text();
    }

    /// Tells of the types that the dataset lacks, and gives NumPy's times the attributes that xarray decodes.
    fn adopt_form(&mut self, array: &mut Array, form: Form) {
        let reason = match form {
            Form::Same => return,
            Form::Utf32(_) => "fixed-length Unicode is kept as strings of any length".to_owned(),
            Form::Time { is_date, unit: (code, unit) } => {
                let numpy_type = format!("{}[{code}]", if is_date { "datetime64" } else { "timedelta64" });
                let units = if is_date { format!("{unit} since 1970-01-01") } else { unit.to_owned() };
                let reason = format!("{numpy_type} is kept as int64 in \"{units}\"");
                let second =
                    if is_date { ("calendar", "proleptic_gregorian".into()) } else { ("dtype", numpy_type) };
                for (name, text) in [("units", units), second] {
                    if let Some(old) = array.attributes.insert(name.into(), Attribute::untyped(text)) {
                        array.attributes.insert(format!("source_{name}"), old);
                    }
                }
                array.mask = Some(i64::MIN.to_le_bytes().to_vec());
                reason
            }
        };
        self.description.dataset.notes.push(Finding::new(&array.path, reason));
    }
}
