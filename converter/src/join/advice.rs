//! For refusals: what tells files apart, and the flags that would join them by it.

use std::collections::{HashMap, HashSet};
use std::fmt;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::dates;
use super::label::{COVERAGE_START, last_match};
use super::survey::Survey;
use super::variable::Variable;
use crate::Error;
use crate::model::coverage::is_coverage;
use crate::model::{DataType, Label, LabelOrigin, without_query};

/// Advice is tried on up to this many files, which are opened again for it.
const MOST_FILES: usize = 500;
/// Attributes with these words in their names differ between any two files, and say nothing about the data.
const INCIDENTAL: [&str; 12] = [
    "history", "creat", "modif", "issued", "process", "product", "uuid", "tracking", "checksum", "file",
    "comment", "doi",
];
const DATE_PATTERNS: [&str; 10] = [
    "%Y%m%dT%H%M",
    "%Y%m%d%H%M",
    "%Y%m%d%H",
    "%Y%m%d",
    "%Y%m%d_%H",
    "%Y-%m-%d",
    "%Y-%m-%d_%H",
    "%Y%j",
    "%Y%m",
    "%Y-%m",
];
const SEPARATORS: [char; 4] = ['_', '.', '/', '-'];

/// Something that has another value in each of the files that collide.
pub(super) struct Distinction {
    what: String,
    /// The dimension that it makes, and the `--label` for that if one is needed.
    dimension: String,
    label: Option<String>,
    /// Whether it is a scalar or an attribute, and not a part of the name.
    pub is_in_file: bool,
    /// Whether it says what the data is of, so that files which differ in it are no copies even with equal values.
    pub is_identity: bool,
    /// Its value in each file that has one.
    values: HashMap<u32, String>,
    /// All the flags, and two of the values.
    flags: String,
    examples: Vec<String>,
}

impl Distinction {
    fn new(what: String, dimension: &str, label: Option<String>) -> Self {
        let (is_in_file, dimension) = (label.is_none(), dimension.into());
        Self {
            what,
            dimension,
            label,
            is_in_file,
            is_identity: false,
            values: HashMap::new(),
            flags: String::new(),
            examples: Vec::new(),
        }
    }

    /// How many values it has, if it has one in every file and no two files of a group share one.
    fn separates(&self, groups: &[&[u32]]) -> Option<usize> {
        let mut all = HashSet::new();
        for group in groups {
            let values = group.iter().map(|file| self.values.get(file)).collect::<Option<HashSet<_>>>()?;
            (values.len() == group.len()).then_some(())?;
            all.extend(values);
        }
        Some(all.len()).filter(|&count| count > 1)
    }
}

impl fmt::Display for Distinction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, flags, examples, .. } = self;
        write!(f, "The files differ in {what} ({}). Run the command again with {flags}", examples.join(", "))
    }
}

/// What best tells apart the files within each of the `groups`, which are joined along the dimensions `joined` so far.
pub(super) fn distinction<'a>(
    survey: &Survey,
    groups: impl Iterator<Item = &'a [u32]>,
    joined: &[&str],
) -> Option<Distinction> {
    let (mut files, mut tried) = (IndexSet::new(), Vec::new());
    for group in groups {
        if files.len() < MOST_FILES {
            tried.push(&group[..group.len().min(MOST_FILES)]);
            files.extend(group.iter().take(MOST_FILES).copied());
        }
    }
    let pair = tried
        .iter()
        .find(|it| it.len() > 1)
        .map_or_else(|| files.iter().copied().take(2).collect(), |it| it[..2].to_vec());
    let (coordinates, data) = scalars(survey, &files);
    let (dated, named) = in_paths(survey, &files, &pair, joined);
    let candidates = coordinates
        .into_iter()
        .chain(attributes(survey, &files, joined))
        .chain(dated)
        .chain(data)
        .chain(named);
    let counted = candidates
        .filter(|it| !joined.contains(&&*it.dimension))
        .filter_map(|it| Some((it.separates(&tried)?, it)));
    // What has the fewest values leaves the fewest holes.
    let (count, mut best) = counted.min_by_key(|(count, _)| *count)?;
    let concat = [&[&*best.dimension], joined].concat().join(",");
    let mut flags = vec!["--concat", &concat];
    flags.extend(best.label.iter().flat_map(|label| ["--label", label]));
    flags.extend(tried.iter().any(|it| it.len() < count).then_some("--fill-missing"));
    best.flags = flags.into_iter().map(quoted).collect::<Vec<_>>().join(" ");
    best.examples = pair.iter().filter_map(|file| best.values.get(file).cloned()).collect();
    Some(best)
}

/// A word as a shell takes it.
fn quoted(word: &str) -> String {
    match word.chars().all(|it| it.is_ascii_alphanumeric() || "-_,.:=%".contains(it)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// The variables of one value: those that are coordinates, and the others.
fn scalars(survey: &Survey, files: &IndexSet<u32>) -> (Vec<Distinction>, Vec<Distinction>) {
    let (mut coordinates, mut data) = (Vec::new(), Vec::new());
    for variable in survey.variables.values().filter(|it| it.headers().iter().all(|it| it.has_one_value())) {
        let value = |file: u32| {
            let file_array = variable.in_file(file)?;
            let elements =
                variable.read(&survey.files, file_array, &variable.header(file_array).whole()).ok()?;
            let number = variable.encoding(file_array).map(|it| it.show(elements.bytes()));
            Some((
                file,
                number.or_else(|| variable.is_text().then(|| format!("{:?}", elements.strings(1)[0])))?,
            ))
        };
        let is_whole = matches!(variable.array.data_type, DataType::Number(it) if !it.is_float());
        let is_name = variable.is_text() || variable.time().is_some() || is_whole;
        if (is_name || !variable.is_data) && variable.array.group().is_empty() {
            let mut found =
                Distinction::new(format!("the variable {}", variable.path()), variable.path(), None);
            found.values = files.iter().filter_map(|&file| value(file)).collect();
            found.is_identity = !variable.is_data;
            match (variable.is_data, is_name) {
                (true, _) => data.push(found),
                // A station's name makes a better coordinate than its latitude.
                (false, true) => coordinates.insert(0, found),
                (false, false) => coordinates.push(found),
            }
        }
    }
    (coordinates, data)
}

fn attributes(survey: &Survey, files: &IndexSet<u32>, joined: &[&str]) -> Vec<Distinction> {
    let is_telling = |name: &String| {
        let is_incidental = INCIDENTAL.iter().any(|word| name.to_lowercase().contains(word));
        let is_plain = name.chars().all(|it| it.is_alphanumeric() || it == '_');
        (is_plain && !is_incidental && !is_coverage(name))
            || (name == COVERAGE_START && !joined.contains(&"time"))
    };
    let names = survey.groups.get("").map(|it| it.differing()).unwrap_or_default();
    let new = |name: String| {
        let dimension = if name == COVERAGE_START { "time" } else { &name };
        (name.clone(), Distinction::new(format!("the attribute {name}"), dimension, None))
    };
    let mut found: IndexMap<_, _> = names.into_iter().filter(is_telling).map(new).collect();
    for &file in files.iter().take(if found.is_empty() { 0 } else { usize::MAX }) {
        let root = survey.files.with_source(file, |it| Ok(it.dataset().groups.first().cloned()));
        for (name, attribute) in root.iter().flatten().flat_map(|it| &it.attributes) {
            let is_short = match &attribute.value {
                Value::String(text) => (1..=64).contains(&text.trim().len()),
                other => other.is_number(),
            };
            if let Some(distinction) = found.get_mut(name).filter(|_| is_short) {
                distinction.values.insert(file, attribute.value.to_string());
            }
        }
    }
    let mut found: Vec<_> = found.into_values().collect();
    let usual = ["time", "variant_label", "member_id", "member", "realization", "source_id", "experiment_id"];
    found.iter_mut().for_each(|it| it.is_identity = usual.contains(&&*it.dimension));
    found.sort_by_key(|it| usual.iter().position(|name| *name == it.dimension).unwrap_or(usual.len()));
    found
}

/// Labels from the path: dates, and the words in which a `pair` of files differ.
fn in_paths(
    survey: &Survey,
    files: &IndexSet<u32>,
    pair: &[u32],
    joined: &[&str],
) -> (Vec<Distinction>, Vec<Distinction>) {
    let path = |file: u32| without_query(&survey.files.inputs[file as usize].location);
    let unused = |names: &[&'static str]| {
        let is_used = |name: &str| {
            joined.contains(&name)
                || survey.variables.values().any(|it| it.array.name() == name || it.has_dimension(name))
        };
        names.iter().copied().find(|it| !is_used(it)).unwrap_or("file")
    };
    let tried = |what: &str, text: String| {
        let label: Label = text.parse().ok()?;
        let value = |file: u32| match &label.origin {
            LabelOrigin::Date(pattern) => {
                dates::last_in_path(pattern, path(file)).and_then(|it| it.show_if_plausible())
            }
            LabelOrigin::Text(pattern) => last_match(pattern, path(file)).map(|it| format!("{it:?}")),
            _ => None,
        };
        let values = files.iter().filter_map(|&file| Some((file, value(file)?))).collect();
        Some(Distinction { values, ..Distinction::new(what.into(), &label.dimension, Some(text)) })
    };
    let (time, member) = (unused(&["time", "reference_time"]), unused(&["member"]));
    let dated =
        DATE_PATTERNS.iter().filter_map(|it| tried("a date in their names", format!("{time}=date:{it}")));
    let [a, b] = [0, 1].map(|it| pair.get(it).map_or("", |&file| path(file)).rsplit(SEPARATORS));
    let mut patterns = Vec::new();
    for (after, (word, _)) in a.zip(b).enumerate().filter(|(_, (a, b))| a != b).take(4) {
        let letters: String = word.chars().take_while(char::is_ascii_alphabetic).collect();
        patterns.extend((!letters.is_empty() && letters != word).then(|| format!(r"({letters}\d[^_./-]*)")));
        let (first, separator) = (pair.first().map_or("", |&file| path(file)), after.checked_sub(1));
        let end =
            separator.and_then(|it| first.rmatch_indices(SEPARATORS).nth(it)).map_or("", |it| &first[it.0..]);
        patterns.push(format!("([^_./-]+){}$", regex_lite::escape(end)));
        patterns.push(format!("([^_./-]+)(?:[_./-][^_./-]*){{{after}}}$"));
    }
    let named =
        patterns.into_iter().filter_map(|it| tried("a part of their names", format!("{member}=regex:{it}")));
    (dated.collect(), named.collect())
}

/// The refusal of files with different variables and nothing that pairs their steps. `other` lacks `variable`.
pub(super) fn unlabelled_merge(
    survey: &Survey,
    dimension: &str,
    data: &[&Variable],
    variable: &Variable,
    other: u32,
) -> Error {
    let groups: IndexSet<Vec<_>> =
        data.iter().map(|it| it.file_arrays.iter().map(|it| it.file).collect()).collect();
    // With one file for each variable, anything that differs would do, and the variable's own name is no label.
    let found = distinction(survey, groups.iter().map(Vec::as_slice), &[])
        .filter(|_| groups.iter().any(|it| it.len() > 1));
    let remedy = match found {
        Some(Distinction { what, dimension: name, label, examples, .. }) => {
            let origin = match (label, what.rsplit_once(' ')) {
                (Some(label), _) => label[name.len() + 1..].to_owned(),
                (None, Some(("the attribute", name))) => format!("attr:{name}"),
                (None, _) => format!("var:{name}"),
            };
            let label = quoted(&format!("{dimension}={origin}"));
            format!(
                "The files differ in {what} ({}). Run the command again with --label {label}",
                examples.join(", ")
            )
        }
        None => format!("Give each file its place with --label, as in --label {dimension}=date:%Y%m%d."),
    };
    let problem = format!(
        "is not in {}, and nothing says which steps of the two files belong together along {dimension}",
        survey.files.name(other)
    );
    survey.files.place(variable.file_arrays[0].file, variable.path()).error(problem, &remedy)
}
