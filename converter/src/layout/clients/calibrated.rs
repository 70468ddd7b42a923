//! Written by `./just measure costs`. `results/costs.md` names the machine and the packages.

use super::ClientCosts;

impl ClientCosts {
    pub const XARRAY: Self = Self {
        query: 8.2e-04,
        chunk: 4.1e-04,
        shard: 7.1e-04,
        chunk_in_shard: 2.4e-04,
        request: 0.0,
        decoded_byte: 1.2e-10,
        wanted_byte: 1.6e-10,
    };
    pub const DASK: Self = Self {
        query: 1.9e-03,
        chunk: 1.1e-03,
        shard: 1.7e-03,
        chunk_in_shard: 2.4e-04,
        request: 4.7e-05,
        decoded_byte: 1.8e-10,
        wanted_byte: 3.1e-10,
    };
    pub const ZARR: Self = Self {
        query: 3.4e-04,
        chunk: 4.1e-04,
        shard: 6.8e-04,
        chunk_in_shard: 2.2e-04,
        request: 0.0,
        decoded_byte: 1.1e-10,
        wanted_byte: 1.7e-10,
    };
    pub const TENSORSTORE: Self = Self {
        query: 8.3e-05,
        chunk: 3.2e-05,
        shard: 6.4e-05,
        chunk_in_shard: 2.4e-05,
        request: 1.2e-04,
        decoded_byte: 6.2e-11,
        wanted_byte: 1.2e-10,
    };
    pub const NATIVE: Self = Self {
        query: 0.0,
        chunk: 2.6e-05,
        shard: 1.5e-05,
        chunk_in_shard: 2.1e-05,
        request: 1.1e-06,
        decoded_byte: 1.3e-11,
        wanted_byte: 8.8e-11,
    };
}
