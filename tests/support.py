"""Helpers that many tests share."""

import os

import dask
import pytest


def unavailable(reason):
    """Skip for want of a tool or data, unless the run (CI) promises to have everything."""
    if os.environ.get("DSPK_TEST_STRICT"):
        pytest.fail(reason)
    pytest.skip(reason)


def nothing_computes():
    """A context in which any Dask computation fails the test."""

    def refuse(*args, **kwargs):
        raise AssertionError("a lazy function computed")

    return dask.config.set(scheduler=refuse)
