//! Options that hold for every variable or for one: `VALUE`, or `VARIABLE:VALUE`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::{Array, Dataset, is_named};
use crate::{Error, Result};

/// One such option.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerVariable<T> {
    /// None for every variable that the value suits.
    pub variable: Option<String>,
    pub value: T,
}

impl<T: FromStr<Err = Error>> FromStr for PerVariable<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.rsplit_once(':') {
            Some((variable, value)) => Self { variable: Some(variable.trim().into()), value: value.parse()? },
            None => Self { variable: None, value: text.parse()? },
        })
    }
}

impl<T: fmt::Display> fmt::Display for PerVariable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.variable {
            Some(variable) => write!(f, "{variable}:{}", self.value),
            None => self.value.fmt(f),
        }
    }
}

impl<T> PerVariable<T> {
    /// Fails if one of `specs` names a variable that `dataset` lacks.
    pub(crate) fn check(specs: &[Self], dataset: &Dataset, flag: &str) -> Result<()> {
        let paths = || dataset.arrays.iter().map(|array| array.path.as_str());
        let mut names = specs.iter().filter_map(|spec| spec.variable.as_deref());
        match names.find(|name| !paths().any(|path| is_named(path, name))) {
            Some(name) => Err(Error::unknown_name("variable", name, flag, paths())),
            None => Ok(()),
        }
    }

    /// The last of `specs` that names `array`, or else the last that names none.
    pub(crate) fn choose<'a>(specs: &'a [Self], array: &Array) -> Option<&'a Self> {
        let named =
            specs.iter().rfind(|it| it.variable.as_ref().is_some_and(|name| is_named(&array.path, name)));
        named.or_else(|| specs.iter().rfind(|it| it.variable.is_none()))
    }
}
