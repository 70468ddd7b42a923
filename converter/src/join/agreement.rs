//! The attributes of one node across files.

use indexmap::IndexMap;
use serde_json::Value;

use crate::model::{Attribute, Attributes, Scalar};

/// A list of variables, of which each file may name only some.
const COORDINATES: &str = "coordinates";

#[derive(Clone, Default)]
pub(super) struct Agreement(IndexMap<String, Opinions>);

#[derive(Clone)]
struct Opinions {
    first: Opinion,
    /// The first that differs.
    dissent: Option<Opinion>,
}

/// A file's number, and its value.
pub(super) type Opinion = (u32, Attribute);

impl Agreement {
    pub fn add(&mut self, file: u32, attributes: &Attributes) {
        for (name, attribute) in attributes {
            let Some(Opinions { first: (_, first), dissent }) = self.0.get_mut(name) else {
                self.0.insert(name.clone(), Opinions { first: (file, attribute.clone()), dissent: None });
                continue;
            };
            if let (COORDINATES, Value::String(known), Value::String(named)) =
                (&**name, &mut first.value, &attribute.value)
            {
                for name in named.split_whitespace() {
                    if !known.split_whitespace().any(|it| it == name) {
                        known.extend([" ", name]);
                    }
                }
            } else if dissent.is_none() && !agree(first, attribute) {
                *dissent = Some((file, attribute.clone()));
            }
        }
    }

    /// Whether any file has the attribute.
    pub fn mentions(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The attributes that have one value in all the files that have them.
    pub fn agreed(&self) -> Attributes {
        let agreed = self.0.iter().filter(|(_, it)| it.dissent.is_none());
        agreed.map(|(name, it)| (name.clone(), it.first.1.clone())).collect()
    }

    /// The others, each with two files that differ.
    pub fn conflicts(&self) -> impl Iterator<Item = (&str, &Opinion, &Opinion)> {
        self.0.iter().filter_map(|(name, it)| Some((name.as_str(), &it.first, it.dissent.as_ref()?)))
    }
}

/// Numbers agree by value, whatever their types.
fn agree(a: &Attribute, b: &Attribute) -> bool {
    let same = |(a, b): (&Value, &Value)| {
        a == b
            || (a.is_number()
                && b.is_number()
                && Scalar::json_to_integer(a).is_some_and(|it| Some(it) == Scalar::json_to_integer(b)))
    };
    a.items().len() == b.items().len() && a.items().iter().zip(b.items()).all(same)
}
