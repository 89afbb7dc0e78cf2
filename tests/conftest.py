import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def program_on_path():
    """The Python functions and the manual's commands find it there."""
    program = Path(os.environ.get("ROPESEARCH", Path(__file__).parents[1] / "build/ropesearch"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(program.absolute().parent), prepend=os.pathsep)
        yield
