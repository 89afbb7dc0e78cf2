import shutil

import pytest
import torch
from models import make_model

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def saved_model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def model(saved_model, tmp_path):
    """A copy that the test may edit."""
    return shutil.copytree(saved_model, tmp_path / "a model")
