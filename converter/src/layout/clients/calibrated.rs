//! First estimates.

use super::ClientCosts;

impl ClientCosts {
    pub const XARRAY: Self = Self {
        query: 1.0e-03,
        chunk: 3.6e-04,
        shard: 6.0e-04,
        chunk_in_shard: 2.7e-04,
        request: 4.0e-04,
        decoded_byte: 2.0e-10,
        wanted_byte: 3.0e-10,
    };
    pub const DASK: Self = Self {
        query: 2.5e-03,
        chunk: 1.2e-03,
        shard: 1.6e-03,
        chunk_in_shard: 2.7e-04,
        request: 4.0e-04,
        decoded_byte: 2.5e-10,
        wanted_byte: 6.0e-10,
    };
    pub const ZARR: Self = Self {
        query: 3.0e-04,
        chunk: 3.6e-04,
        shard: 6.0e-04,
        chunk_in_shard: 2.7e-04,
        request: 4.0e-04,
        decoded_byte: 2.0e-10,
        wanted_byte: 2.0e-10,
    };
    pub const TENSORSTORE: Self = Self {
        query: 2.0e-04,
        chunk: 6.0e-05,
        shard: 1.0e-04,
        chunk_in_shard: 3.0e-05,
        request: 2.0e-04,
        decoded_byte: 1.0e-10,
        wanted_byte: 3.0e-10,
    };
    pub const NATIVE: Self = Self {
        query: 1.0e-05,
        chunk: 1.6e-05,
        shard: 1.0e-05,
        chunk_in_shard: 8.0e-06,
        request: 0.0e+00,
        decoded_byte: 0.0e+00,
        wanted_byte: 2.0e-10,
    };
}
