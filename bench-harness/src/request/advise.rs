//! The request for advice on a layout.

mod command;

use serde::{Deserialize, Serialize};
use zarrsmith_converter::internals::{View, text};
use zarrsmith_converter::{
    AxisNames, Codec, Context, Error, InputOptions, Provenance, Report, Request, Result, Source, ZarrFormat,
    local_path,
};

use crate::advise::{Advice, AdviseOptions, Mix, advise};
use crate::results::ClientName;
use crate::storage::StorageModel;
use crate::subject::Subject;

const QUERIES_PER_MONTH: f64 = 1e6;

/// Finds the chunks, shards and codec that suit a mix of queries.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AdviseRequest {
    pub sources: Vec<String>,
    #[serde(flatten)]
    pub input: InputOptions,
    #[serde(deserialize_with = "text::one")]
    pub axes: Option<AxisNames>,
    /// [`Self::input`] and [`Self::axes`] as flags, for the suggested command to repeat.
    pub input_flags: Vec<String>,
    /// How often each workload runs.
    #[serde(deserialize_with = "text::one")]
    pub mix: Option<Mix>,
    /// Whose reads count, if not xarray's.
    #[serde(deserialize_with = "text::one")]
    pub client: Option<ClientName>,
    /// The Python to time that client in.
    #[serde(deserialize_with = "text::one")]
    pub python: Option<String>,
    /// Start no Python, and go by the client's shipped costs.
    pub no_python: bool,
    /// How many operations a month's price is for.
    #[serde(deserialize_with = "text::one")]
    pub queries_per_month: Option<f64>,
    /// The variable to advise on, if not the largest.
    #[serde(deserialize_with = "text::one")]
    pub var: Option<String>,
    /// The most chunk or shard objects that the variable may have.
    #[serde(deserialize_with = "text::one")]
    pub max_objects: Option<u64>,
    #[serde(deserialize_with = "text::one")]
    pub zarr_format: Option<ZarrFormat>,
    /// Choose among these codecs only.
    #[serde(deserialize_with = "text::list")]
    pub codec: Vec<Codec>,
    /// The destination to put in the suggested command.
    #[serde(deserialize_with = "text::one")]
    pub dest: Option<String>,
    /// A folder for the sample's stores.
    #[serde(deserialize_with = "text::one")]
    pub scratch: Option<String>,
    /// `disk`, or the model of an object store, which the next three adjust.
    #[serde(deserialize_with = "text::one")]
    pub storage: Option<String>,
    #[serde(deserialize_with = "text::one")]
    pub first_byte_ms: Option<f64>,
    #[serde(deserialize_with = "text::one")]
    pub connection_mb_s: Option<f64>,
    #[serde(deserialize_with = "text::one")]
    pub concurrency: Option<u32>,
}

/// The outcome of an [`AdviseRequest`].
#[derive(Serialize)]
pub struct AdviseReport {
    pub source: String,
    pub storage: String,
    /// None for the local disk.
    #[serde(skip)]
    pub model: Option<StorageModel>,
    #[serde(flatten)]
    pub advice: Advice,
    /// The variables on the advised one's grid, which get its layout.
    pub variables: Vec<String>,
    /// The conversion that follows the advice, for a POSIX shell.
    pub command: String,
    /// The same words, unquoted.
    pub arguments: Vec<String>,
    #[serde(skip)]
    warnings: Vec<String>,
}

impl AdviseRequest {
    /// The storage's name, and its model unless it is the disk.
    fn model(&self) -> Result<(&str, Option<StorageModel>)> {
        let is_tuned = self.first_byte_ms.or(self.connection_mb_s).is_some() || self.concurrency.is_some();
        let name = self.storage.as_deref().unwrap_or(if is_tuned { "s3" } else { "disk" });
        if name != "disk" && !StorageModel::NAMES.contains(&name) {
            let models = StorageModel::NAMES.join(", ");
            return Err(Error::Usage(format!(
                "--storage: there is no {name:?}. Choose among disk, {models}."
            )));
        }
        let model = StorageModel::named(name).map(|model| StorageModel {
            first_byte_ms: self.first_byte_ms.unwrap_or(model.first_byte_ms),
            connection_mb_s: self.connection_mb_s.unwrap_or(model.connection_mb_s),
            concurrency: self.concurrency.unwrap_or(model.concurrency),
            ..model
        });
        match model.as_ref().map(StorageModel::problem) {
            Some(Some(problem)) => Err(Error::Usage(format!("--{}", problem.replace('_', "-")))),
            None if is_tuned => Err(Error::Usage(
                "--first-byte-ms, --connection-mb-s and --concurrency describe an object store. Pass --storage s3.".into(),
            )),
            _ => Ok((name, model)),
        }
    }
}

impl Request for AdviseRequest {
    type Report = AdviseReport;

    fn run(&self, context: &Context<'_>) -> Result<AdviseReport> {
        let (storage, model) = self.model()?;
        if self.max_objects == Some(0) {
            return Err(Error::Usage("--max-objects: give 1 or more.".into()));
        }
        let queries_per_month = self.queries_per_month.unwrap_or(QUERIES_PER_MONTH);
        if !(0.0..=1e15).contains(&queries_per_month) {
            return Err(Error::Usage("--queries-per-month: give a number from 0 to 1e15.".into()));
        }
        if self.queries_per_month.is_some() && model.is_none() {
            return Err(Error::Usage(
                "--queries-per-month prices an object store, and a disk has no prices. Pass --storage s3."
                    .into(),
            ));
        }
        let scratch =
            self.scratch.as_deref().map(local_path).transpose().map_err(|it| it.of_flag("--scratch"))?;
        let source = self.input.open(&self.sources, scratch.as_deref(), Provenance::default(), context)?;
        let (selection, axes) = (self.input.selection.resolve(), self.axes.clone().unwrap_or_default());
        let subject = Subject::new(source.clone(), self.var.as_deref(), &selection, &axes)?;
        let converted = View::new(source, &selection)?;
        let options = AdviseOptions {
            client: self.client.unwrap_or(ClientName::Xarray),
            python: self.python.as_ref().map(Into::into),
            no_python: self.no_python,
            queries_per_month,
            mix: self.mix.clone(),
            storage: model,
            max_objects: self.max_objects,
            format: self.zarr_format.unwrap_or_default(),
            codecs: self.codec.clone(),
            scratch,
        };
        let mut advice = advise(&subject, &options, context.observer)?;
        // Most users have named no Python, and for them a missing client is no fault.
        let mut unmeasured =
            advice.obstacle.as_ref().map(|it| format!("times are estimates, not measured: {it}"));
        let warning = unmeasured.take_if(|_| self.python.is_some());
        advice.remarks.extend(unmeasured.map(|it| format!("The {it}")));

        let dataset = converted.dataset();
        let arguments = command::words(&self.sources, self.dest.clone(), &self.input_flags, dataset, &advice);
        let command = shlex::try_join(arguments.iter().map(String::as_str))
            .map_err(|it| Error::Usage(format!("the command cannot be written for a shell: {it}")))?;
        Ok(AdviseReport {
            source: converted.location(),
            storage: storage.into(),
            model: options.storage,
            variables: command::alike(dataset, &advice).map(|array| array.path.clone()).collect(),
            warnings: (dataset.unsupported.iter().map(|it| format!("the command leaves out {it}")))
                .chain(warning)
                .collect(),
            advice,
            command,
            arguments,
        })
    }
}

impl Report for AdviseReport {
    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }
}
