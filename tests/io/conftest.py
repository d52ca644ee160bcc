import pytest


@pytest.fixture(params=["out.bin", "out.zarr"])
def path(request, tmp_path):
    """Where to save, in each of the two formats."""
    return tmp_path / request.param
