//! From a store's documents to a dataset, with the masks and dimensions that xarray sees.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Result;
use crate::error::Place;
use crate::layout::ZarrFormat;
use crate::model::{
    Array, Attribute, Attributes, DataType, Dataset, Dimension, FILL_VALUE, Finding, Group, Rounding,
    SOURCE_FILL_VALUE, Scalar, shown, split_path,
};
use crate::zarr::element::Form;
use crate::zarr::encoding::Encoding;
use crate::zarr::json;
use crate::zarr::metadata::ledger::{self, ArrayEntry, Ledger, Types};
use crate::zarr::metadata::{DIMENSIONS, fill};
use crate::zarr::nodes::{Node, Tree};

/// NCZarr's records of the tree, which would be stale in another store.
pub const NCZARR_RECORDS: [&str; 3] = ["_nczarr_superblock", "_nczarr_group", "_nczarr_array"];

/// A store's dataset, and what we recorded beside it.
#[derive(Default)]
pub struct Description {
    pub dataset: Dataset,
    pub provenance: Option<Value>,
    pub skipped: Vec<Finding>,
    pub notes: Vec<Finding>,
}

/// The description, and the folder and encoding of each of its arrays.
pub fn describe(tree: &Tree, location: &str) -> Result<(Description, Vec<(String, Encoding)>)> {
    let given = tree.nodes.values().filter_map(dimension_names).flatten().filter_map(Value::as_str);
    let mut describer = Describer {
        format: tree.format,
        description: Description::default(),
        taken: given.map(str::to_owned).collect(),
        unnamed: HashMap::new(),
    };
    describer.description.dataset.format = format!("Zarr v{}", tree.format);
    let (mut ledgers, mut encodings) = (HashMap::new(), Vec::new());
    for (folder, node) in &tree.nodes {
        if !node.is_array {
            ledgers.insert(folder.as_str(), describer.add_group(folder, node, &Place::file(location))?);
            continue;
        }
        let path = if folder.is_empty() {
            describer.description.dataset.groups.push(Group::default());
            lone_name(location)
        } else {
            folder
        };
        let (group, name) = split_path(path);
        let entry = ledgers.get_mut(group).and_then(|ledger| ledger.arrays.remove(name)).unwrap_or_default();
        match Encoding::parse(&node.document, tree.format) {
            Ok(encoding) => {
                describer.add_array(path, node, &encoding, entry);
                encodings.push((folder.clone(), encoding));
            }
            Err(reason) => describer.description.dataset.unsupported.push(Finding::new(path, reason)),
        }
    }
    Ok((describer.description, encodings))
}

fn dimension_names(node: &Node) -> Option<&Vec<Value>> {
    node.document
        .get("dimension_names")
        .filter(|it| !it.is_null())
        .or(node.attributes.get(DIMENSIONS))?
        .as_array()
}

/// An array that is a whole store is named after its folder.
fn lone_name(location: &str) -> &str {
    let name = split_path(location.trim_end_matches('/')).1.trim_end_matches(".zarr");
    if name.chars().all(|it| it == '.') { "data" } else { name }
}

/// Takes out the records of types, and puts back the attributes that ours had `displaced`.
fn typed(mut values: Map<String, Value>, mut types: Types, displaced: Map<String, Value>) -> Attributes {
    let recorded = values.shift_remove(ledger::TYPES).unwrap_or_default();
    types.extend(Types::deserialize(&recorded["types"]).unwrap_or_default());
    let attributes = values.into_iter().chain(displaced).map(|(name, value)| {
        let mut attribute = Attribute::untyped(json::unmark(&value));
        // Someone may have changed the value since its type was recorded.
        let suits = |scalar: &Scalar| {
            attribute.items().iter().all(|it| it.is_object() || it.is_array() || scalar.encode(it).is_some())
        };
        let scalar = types.get(&name).and_then(|text| ledger::parse_type_string(text)).filter(suits);
        attribute.scalar = scalar.or(json::is_non_finite(&value).then_some(Scalar::F64));
        (name, attribute)
    });
    attributes.collect()
}

fn take_findings(values: &mut Map<String, Value>, name: &str) -> Vec<Finding> {
    let list = values.shift_remove(name).unwrap_or_default();
    let finding = |item: &Value| Some(Finding::new(item["path"].as_str()?, item["reason"].as_str()?));
    list.as_array().into_iter().flatten().filter_map(finding).collect()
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

    fn own_attributes(&self, node: &Node) -> Map<String, Value> {
        let mut values = node.attributes.clone();
        values.retain(|name, _| self.is_ours() || !NCZARR_RECORDS.contains(&name.as_str()));
        values
    }

    fn add_group(&mut self, path: &str, node: &Node, place: &Place) -> Result<Ledger> {
        let record = node.attributes.get(ledger::LEDGER);
        if record.is_some_and(|it| it["version"].as_u64() > Some(ledger::VERSION.into())) {
            return Err(place.error("was written by a newer zarrsmith", "Upgrade to read it."));
        }
        let mut ledger =
            record.map(Ledger::deserialize).transpose().map(Option::unwrap_or_default).map_err(|error| {
                place.damaged(format_args!("attribute {} of group {}: {error}", ledger::LEDGER, shown(path)))
            })?;
        if path.is_empty() {
            self.description.provenance = ledger.provenance.take();
        }
        let mut values = self.own_attributes(node);
        values.shift_remove(ledger::LEDGER);
        if path.is_empty() && self.is_ours() {
            self.description.skipped = take_findings(&mut values, ledger::SKIPPED);
            self.description.notes = take_findings(&mut values, ledger::NOTES);
        }
        let attributes = typed(values, Types::new(), std::mem::take(&mut ledger.displaced));
        self.description.dataset.groups.push(Group { path: path.to_owned(), attributes });
        Ok(ledger)
    }

    fn add_array(&mut self, path: &str, node: &Node, encoding: &Encoding, entry: ArrayEntry) {
        let mut values = self.own_attributes(node);
        values.shift_remove(DIMENSIONS);
        let names = dimension_names(node).filter(|names| names.len() == encoding.shape.len());
        let dimensions = self.dimensions(&encoding.shape, names, &entry.unlimited);
        let data_type = encoding.element.data_type.clone();
        let mut array = Array::new(path.to_owned(), encoding.shape.clone(), dimensions, data_type);
        array.attributes = typed(values, entry.types, entry.displaced);
        array.storage = encoding.storage();
        array.unwritten = encoding.fill.clone().filter(|_| !array.data_type.is_variable());

        // xarray cannot open an array without names, so there a fill of zero is only zarr-python's default.
        let fill_is_mask = |fill: &Vec<u8>| match (self.format, &array.data_type) {
            (ZarrFormat::V3, _) => entry.masked,
            (ZarrFormat::V2, DataType::Record(_)) => false,
            (ZarrFormat::V2, _) => names.is_some() || fill.iter().any(|&byte| byte != 0),
        };
        let fill = encoding.fill.clone().filter(fill_is_mask);
        self.set_mask(&mut array, fill);
        self.adopt_form(&mut array, encoding.element.form);
        self.description.dataset.arrays.push(array);
    }

    fn dimensions(
        &mut self,
        shape: &[u64],
        names: Option<&Vec<Value>>,
        unlimited: &[usize],
    ) -> Vec<Dimension> {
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
