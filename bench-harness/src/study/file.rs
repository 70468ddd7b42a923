//! Reads study files, and gives each fault its line. `docs/bench.md` describes the format.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::str::FromStr;

use toml::Spanned;
use zarrsmith_converter::internals::{Shape, argument_in};
use zarrsmith_converter::{Error, Result, Selection, parse_size};

use super::tables::{
    ClientTable, DatasetTable, LayoutTable, StudyTable, Text, TextOr, Versioned, WorkloadTable,
};
use super::{DatasetSpec, LayoutSpec, Located, Study};
use crate::measure::{ClientSpec, Protocol};
use crate::results::{self, ClientName};
use crate::storage::Storage;
use crate::workload::Workload;

const VERSION: i64 = 1;
const SYNTAX: &str = "In TOML, text goes in straight quotes, and commas part the entries of a list.";
const LARGEST_FILE_BYTES: u64 = 4 << 20;

impl Study {
    /// Reads a study file. The paths of its sources are relative to its folder.
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = || Error::io("read", path.display());
        if path.metadata().map_err(unreadable())?.len() > LARGEST_FILE_BYTES {
            return Err(Error::Usage(
                "a study file holds 4 MiB at most. Check that it is the right file.".into(),
            )
            .about(&path.to_string_lossy()));
        }
        let text = std::fs::read(path).map_err(unreadable())?;
        let text = String::from_utf8(text).map_err(|_| {
            Error::Usage(format!("{} is not UTF-8. Save it in that encoding.", path.display()))
        })?;
        File { path, text: &text }.study()
    }
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
}

impl File<'_> {
    fn origin(&self, span: Range<usize>) -> String {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        format!("{}, line {line}", self.path.display())
    }

    fn error(&self, span: Range<usize>, problem: impl Display) -> Error {
        Error::Usage(format!("{}: {problem}", self.origin(span)))
    }

    fn written<S, T>(
        &self,
        item: Spanned<S>,
        convert: impl FnOnce(S, Range<usize>) -> Result<T>,
    ) -> Result<Located<T>> {
        let span = item.span();
        Ok(Located { origin: Some(self.origin(span.clone())), spec: convert(item.into_inner(), span)? })
    }

    fn parse<T: FromStr<Err: Display>>(&self, text: Option<Text>) -> Result<Option<T>> {
        text.map(|text| text.get_ref().trim().parse().map_err(|error| self.error(text.span(), error)))
            .transpose()
    }

    fn within<T: PartialOrd + Display>(
        &self,
        number: Option<Spanned<T>>,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        match number {
            Some(number) if !range.contains(number.get_ref()) => Err(self.error(
                number.span(),
                format_args!("give a number from {} to {}", range.start(), range.end()),
            )),
            number => Ok(number.map(Spanned::into_inner)),
        }
    }

    fn some<T>(&self, list: Spanned<Vec<T>>) -> Result<Vec<T>> {
        if list.get_ref().is_empty() {
            Err(self.error(list.span(), "this list is empty. Give one entry or more."))
        } else {
            Ok(list.into_inner())
        }
    }

    fn study(&self) -> Result<Study> {
        let malformed =
            |error: toml::de::Error| self.error(error.span().unwrap_or_default(), error.message().trim());
        let versioned = toml::from_str::<Versioned>(self.text);
        let hint = if self.text.contains('\u{a0}') {
            "Replace the no-break spaces with plain ones."
        } else {
            SYNTAX
        };
        match versioned.map_err(|error| Error::Usage(format!("{}. {hint}", malformed(error))))?.version {
            Some(version) if *version.get_ref() == VERSION => {}
            Some(other) => {
                return Err(self.error(
                    other.span(),
                    format_args!("this zarrsmith reads studies of version {VERSION}, not {other}"),
                ));
            }
            None => return Err(self.error(0..0, format_args!("a study begins with `version = {VERSION}`"))),
        }
        let (table, usual): (StudyTable, _) =
            (toml::from_str(self.text).map_err(malformed)?, Study::default());
        for (name, model) in &table.models {
            let taken = (name.get_ref() == Storage::DISK).then_some("a model needs another name than disk");
            taken.or(model.problem()).map_or(Ok(()), |problem| Err(self.error(name.span(), problem)))?;
        }
        let models = table
            .models
            .into_iter()
            .map(|(name, model)| Storage { name: name.into_inner(), model: Some(model) });
        let models: Vec<_> = models.collect();
        let storage = |name: Text| {
            Storage::among(&models, name.get_ref())
                .map_err(|error| self.error(name.span(), format_args!("{error}, or add it under [models]")))
        };
        let size =
            |text: Text| parse_size(text.get_ref()).map_err(|problem| self.error(text.span(), problem));
        let dataset = |table| self.written(table, |table, _| self.dataset(table));
        let mut study = Study {
            title: table.title.unwrap_or(usual.title),
            notes: table.notes,
            protocol: Protocol {
                seed: table.seed.unwrap_or(usual.protocol.seed),
                positions: self.within(table.positions, 1..=1000)?.unwrap_or(usual.protocol.positions),
                warm_up: self.within(table.warm_up, 0..=100)?.unwrap_or(usual.protocol.warm_up),
                repeats: self.within(table.repeats, 1..=10_000)?,
                interval: self.within(table.interval, 0.1..=100.0)?,
                min_samples: self
                    .within(table.min_samples, 1..=10_000)?
                    .unwrap_or(usual.protocol.min_samples),
                seconds_per_workload: self
                    .within(table.seconds_per_workload, 0.0..=86_400.0)?
                    .unwrap_or(usual.protocol.seconds_per_workload),
                total_seconds: self.within(table.total_seconds, 0.0..=1e7)?,
            },
            clients: usual.clients,
            storages: table
                .storages
                .map_or(Ok(usual.storages), |names| self.some(names)?.into_iter().map(storage).collect())?,
            models,
            caches: table.caches.map_or(Ok(usual.caches), |caches| self.some(caches))?,
            disk_budget: table.disk_budget.map(size).transpose()?,
            memory: table.memory.map(size).transpose()?,
            datasets: self.some(table.dataset)?.into_iter().map(dataset).collect::<Result<_>>()?,
        };
        if let Some(clients) = table.clients {
            study.clients.clear();
            for item in self.some(clients)? {
                let (span, client) = (item.span(), self.client(item, &study)?);
                if study.clients.iter().any(|other| other.name == client.name) {
                    return Err(self.error(span, format_args!("{} is named twice. Keep one.", client.name)));
                }
                study.clients.push(client);
            }
        }
        Ok(study)
    }

    /// A client may be kept to some of the storages and workloads of the `study`.
    fn client(&self, item: Spanned<TextOr<ClientTable>>, study: &Study) -> Result<ClientSpec> {
        let span = item.span();
        let table = match item.into_inner() {
            TextOr::Text(name) => ClientTable { name, ..ClientTable::default() },
            TextOr::Long(table) => table,
        };
        let name: ClientName = table.name.parse().map_err(|error| self.error(span.clone(), error))?;
        if table.threads.is_some() && name != ClientName::Dask {
            return Err(self.error(span, "only dask takes `threads`. Leave it out."));
        }
        let among = |names: Option<Spanned<Vec<Text>>>, kind: &str, known: Vec<&str>| {
            let check = |name: Text| match known.contains(&name.get_ref().as_str()) {
                true => Ok(name.into_inner()),
                false => Err(self.error(
                    name.span(),
                    format_args!(
                        "the study names no {kind} {:?}. Add it there, or leave it out here.",
                        name.get_ref()
                    ),
                )),
            };
            names.map_or(Ok(Vec::new()), |names| self.some(names)?.into_iter().map(check).collect())
        };
        let workloads = study.datasets.iter().flat_map(|Located { spec, .. }| {
            let opening = spec.with_opening.then_some(results::Workload::OPEN);
            spec.workloads.iter().map(|it| it.spec.name.as_str()).chain(opening)
        });
        Ok(ClientSpec {
            name,
            storages: among(
                table.storages,
                "storage",
                study.storages.iter().map(|it| it.name.as_str()).collect(),
            )?,
            workloads: among(table.workloads, "workload", workloads.collect())?,
            threads: self.within(table.threads, 1..=1024)?,
            min_samples: self.within(table.min_samples, 1..=10_000)?,
        })
    }

    fn dataset(&self, table: DatasetTable) -> Result<DatasetSpec> {
        let span = table.source.span();
        let sources = match table.source.into_inner() {
            TextOr::Text(only) => vec![only],
            TextOr::Long(several) => self.some(Spanned::new(span, several))?,
        };
        let folder = self.path.parent().unwrap_or(self.path);
        let ranges = |text: Text| {
            text.get_ref()
                .split(',')
                .map(str::parse)
                .collect::<Result<_>>()
                .map_err(|it| self.error(text.span(), it))
        };
        let layout = |item| self.written(item, |item, span| self.layout(item, span));
        let workload = |item| {
            self.written(item, |item, span| {
                let workload = match item {
                    TextOr::Text(name) => name.parse(),
                    TextOr::Long(WorkloadTable { name, select, mean }) => {
                        Workload::select(&name, &select, mean)
                    }
                };
                workload.map_err(|error| self.error(span, error))
            })
        };
        let (opening, workloads): (Vec<_>, Vec<_>) = table
            .workloads
            .into_iter()
            .partition(|it| matches!(it.get_ref(), TextOr::Text(name) if DatasetSpec::is_opening(name)));
        Ok(DatasetSpec {
            name: table.name,
            sources: sources.iter().map(|it| argument_in(folder, it)).collect(),
            at: table.at,
            variable: table.variable,
            selection: Selection {
                group: table.group,
                ranges: table.select.map_or(Ok(Vec::new()), ranges)?,
                ..Selection::default()
            },
            axes: self.parse(table.axes)?.unwrap_or_default(),
            with_source: table.with_source,
            with_references: table.with_references,
            with_opening: !opening.is_empty(),
            layouts: table.layouts.into_iter().map(layout).collect::<Result<_>>()?,
            workloads: workloads.into_iter().map(workload).collect::<Result<_>>()?,
            trade_off: table.trade_off.map(|names| self.written(names, |names, _| Ok(names))).transpose()?,
        })
    }

    fn layout(&self, item: TextOr<LayoutTable>, span: Range<usize>) -> Result<LayoutSpec> {
        let table = match item {
            TextOr::Text(text) => return text.parse().map_err(|error| self.error(span, error)),
            TextOr::Long(table) => table,
        };
        let shape = |shape: Spanned<TextOr<Vec<i64>>>| {
            let parsed = match shape.get_ref() {
                TextOr::Text(text) => text.parse(),
                TextOr::Long(lengths) => {
                    lengths.iter().map(|it| it.to_string().parse()).collect::<Result<_>>().map(Shape::Listed)
                }
            };
            parsed.map_err(|error| self.error(shape.span(), error))
        };
        let mut spec = LayoutSpec::new(shape(table.chunks)?, table.shards.map_or(Ok(Shape::None), shape)?);
        spec.precision = self.parse(table.precision)?.unwrap_or_default();
        spec.codec = self.parse(table.codec)?.unwrap_or_default();
        if let Some(shuffle) = self.parse(table.shuffle)? {
            spec.codec = spec.codec.with_shuffle(shuffle).map_err(|error| self.error(span, error))?;
        }
        Ok(LayoutSpec { format: table.zarr_format, label: table.label, published: table.published, ..spec })
    }
}
