//! The time and the price of requests to an object store.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Flow, Traffic};

/// An object store as one client sees it. The default is S3 Standard, from a machine in its region.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageModel {
    /// The wait before a request's first byte.
    pub first_byte_ms: f64,
    /// The speed of one connection, in 10^6 bytes a second.
    pub connection_mb_s: f64,
    /// Requests in flight at once.
    pub concurrency: u32,
    pub usd_per_1000_gets: f64,
    pub usd_per_1000_puts: f64,
    pub usd_per_gb_fetched: f64,
    pub usd_per_gb_put: f64,
    pub usd_per_gb_month: f64,
    /// Whether each request really waits. Otherwise the waits are computed, which takes no time.
    pub sleep: bool,
}

impl Default for StorageModel {
    /// The delay is dvassallo/s3-benchmark's, the speed and the prices (US East) are AWS's, and the
    /// concurrency is zarr-python's default.
    fn default() -> Self {
        Self {
            first_byte_ms: 20.0,
            connection_mb_s: 85.0,
            concurrency: 10,
            usd_per_1000_gets: 0.0004,
            usd_per_1000_puts: 0.005,
            usd_per_gb_fetched: 0.0,
            usd_per_gb_put: 0.0,
            usd_per_gb_month: 0.023,
            sleep: false,
        }
    }
}

impl StorageModel {
    /// The names that [`Self::named`] knows.
    pub const NAMES: [&str; 2] = ["s3", "s3-express"];

    /// A built-in model.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "s3" => Some(Self::default()),
            "s3-express" => Some(Self {
                first_byte_ms: 5.0,
                usd_per_1000_gets: 0.00003,
                usd_per_1000_puts: 0.00113,
                usd_per_gb_fetched: 0.0006,
                usd_per_gb_put: 0.0032,
                usd_per_gb_month: 0.11,
                ..Self::default()
            }),
            _ => None,
        }
    }

    /// What is wrong with the figures, if anything.
    pub fn problem(&self) -> Option<&'static str> {
        let prices = [
            self.usd_per_1000_gets,
            self.usd_per_1000_puts,
            self.usd_per_gb_fetched,
            self.usd_per_gb_put,
            self.usd_per_gb_month,
        ];
        if !(0.0..=60_000.0).contains(&self.first_byte_ms) {
            Some("first_byte_ms must be from 0 to 60000")
        } else if !(0.001..=1e9).contains(&self.connection_mb_s) {
            Some("connection_mb_s must be from 0.001 to 1e9")
        } else if !(1..=1024).contains(&self.concurrency) {
            Some("concurrency must be from 1 to 1024")
        } else {
            prices.iter().any(|price| !(0.0..=1e9).contains(price)).then_some("a price must be from 0 to 1e9")
        }
    }

    /// The time of one request that carries `bytes`.
    pub fn request_seconds(&self, bytes: f64) -> f64 {
        self.first_byte_ms / 1e3 + bytes / (self.connection_mb_s * 1e6)
    }

    /// The time of a query that causes `traffic` and takes `local_seconds` when its bytes are at hand.
    ///
    /// Requests go out in waves of [`Self::concurrency`]. The client works on one wave while the next is
    /// under way, so the slower of the two sides counts whole, and the other for one wave.
    pub fn seconds(&self, traffic: &Traffic, local_seconds: f64) -> f64 {
        let waves = |flow: Flow| flow.requests.div_ceil(self.concurrency.into()) as f64;
        let time =
            |flow: Flow| waves(flow) * self.request_seconds(flow.bytes as f64 / flow.requests.max(1) as f64);
        let network = time(traffic.gets) + time(traffic.puts);
        let overlapping = waves(traffic.gets).max(waves(traffic.puts)).max(1.0);
        time(traffic.indexes) + network.max(local_seconds) + network.min(local_seconds) / overlapping
    }

    /// The price of `traffic` in US dollars.
    pub fn cost_usd(&self, traffic: &Traffic) -> f64 {
        let price = |flow: Flow, per_1000: f64, per_gb: f64| {
            flow.requests as f64 / 1e3 * per_1000 + flow.bytes as f64 / 1e9 * per_gb
        };
        price(traffic.fetched(), self.usd_per_1000_gets, self.usd_per_gb_fetched)
            + price(traffic.puts, self.usd_per_1000_puts, self.usd_per_gb_put)
    }
}

impl fmt::Display for StorageModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "modelled object store, with the native client's waits {}: {} ms to the first byte, {} MB/s a connection, {} requests at once; \
             ${} for 1,000 gets, ${} for 1,000 puts, ${} a GB fetched, ${} a GB put, ${} a GB-month",
            if self.sleep { "slept" } else { "computed" },
            self.first_byte_ms,
            self.connection_mb_s,
            self.concurrency,
            self.usd_per_1000_gets,
            self.usd_per_1000_puts,
            self.usd_per_gb_fetched,
            self.usd_per_gb_put,
            self.usd_per_gb_month
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wave_adds_to_the_local_work_and_many_hide_it() {
        let model = StorageModel::default();
        let gets =
            |requests| Traffic { gets: Flow { requests, bytes: requests * 850_000 }, ..Traffic::default() };
        assert!((model.seconds(&gets(10), 0.01) - (0.03 + 0.01)).abs() < 1e-12);
        assert!((model.seconds(&gets(1000), 1.0) - (3.0 + 0.01)).abs() < 1e-12);
        let sharded = Traffic { indexes: Flow { requests: 1, bytes: 0 }, ..gets(10) };
        assert!((model.seconds(&sharded, 0.0) - (0.02 + 0.03)).abs() < 1e-12);
        assert!((model.cost_usd(&gets(1000)) - 0.0004).abs() < 1e-12);
    }
}
