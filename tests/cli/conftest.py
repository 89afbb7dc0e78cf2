import shutil

import pytest
from runs import search


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small search with the default algorithm and objective. Do not change it."""
    out = tmp_path_factory.mktemp("finished")
    search(out)
    return out


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "a run")
