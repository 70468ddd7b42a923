//! The flags that change each file as it is read.

use zarrsmith_converter::{AttributeChange, FloatType, PerVariable, Rename, Reshaping, ValueRanges, WrapLon};

#[derive(clap::Args)]
#[command(next_help_heading = "Reshape each file")]
pub struct ReshapeArgs {
    /// Rename a variable, a dimension or both, in every file that has it. Repeatable
    #[arg(long, value_name = "OLD=NEW", value_delimiter = ',')]
    rename: Vec<Rename>,
    /// Set an attribute, as in sst:units=K or title=Rain. NAME:=JSON gives numbers, and NAME:=null removes it.
    /// Repeatable
    #[arg(long, value_name = "[VAR:]NAME=TEXT")]
    attr: Vec<AttributeChange>,
    /// Store packed integers as float32 or float64; t2m:float32 for one variable. Repeatable
    #[arg(long, value_name = "[VAR:]TYPE", value_delimiter = ',')]
    unpack: Vec<PerVariable<FloatType>>,
    /// Longitudes from -180 (180) or from 0 (360), with the data rolled to match
    #[arg(long, value_name = "180|360")]
    wrap_lon: Option<WrapLon>,
    /// Only these coordinate values, as in lat=30..60,time=2020-01..2020-06,level=500. Both ends count. Repeatable
    #[arg(long, value_name = "NAME=FROM..TO")]
    sel: Vec<ValueRanges>,
}

impl ReshapeArgs {
    pub fn reshaping(&self) -> Reshaping {
        Reshaping {
            rename: self.rename.clone(),
            attr: self.attr.clone(),
            unpack: self.unpack.clone(),
            wrap_lon: self.wrap_lon,
            sel: self.sel.iter().flat_map(|it| it.0.clone()).collect(),
        }
    }
}
