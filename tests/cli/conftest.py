import shutil

import pytest
from runs import run, search


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small search with the default algorithm and objective. Do not change it."""
    out = tmp_path_factory.mktemp("finished")
    search(out)
    return out


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "a run")


@pytest.fixture
def drawn(tmp_path):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")

    def draw(folder):
        offline = ("--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking")
        options = (
            "--headless",
            "--no-sandbox",
            f"--user-data-dir={tmp_path / 'browser'}",
            *offline,
        )
        page = run(
            [browser, *options, "--dump-dom", (folder / "report.html").as_uri()], timeout=120
        )
        return page.stdout.partition("<main>")[2].partition("</main>")[0]

    return draw
