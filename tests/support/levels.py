"""Holds the levels of a pyramid against xarray's own coarsening."""

import numpy as np

from support.stores import open_seen


def assert_means(store, levels, names, dimensions, **tolerance):
    """Each level of the variables `names` is the mean of the one before, as xarray masks and unpacks them."""
    for level in range(1, levels):
        before, found = open_seen(store, group=str(level - 1)), open_seen(store, group=str(level))
        for name in names:
            expected = before[name].astype("f8").coarsen(dict.fromkeys(dimensions, 2), boundary="pad").mean()
            assert found[name].dims == expected.dims
            np.testing.assert_allclose(found[name], expected, **tolerance or {"rtol": 1e-7}, err_msg=f"{level}/{name}")
