"""`bench` reports each kind of work, and a whole search from them."""

import json

import pytest
from runs import MODEL, PROGRAM, run

COMMAND = [PROGRAM, "bench", "--model", MODEL, "--length", "1k", "--repeats", 1, "--device", "cpu"]


@pytest.fixture(scope="module")
def report():
    return json.loads(run([*COMMAND, "--profile", "--json"]).stdout)


def test_the_search_is_the_one_that_inspect_prices(report):
    asked = [PROGRAM, "inspect", "--model", MODEL, "--target-length", "1k", "--json"]
    cost = json.loads(run(asked).stdout)["search_cost"]
    assert report["search"]["pass_equivalents"] == pytest.approx(cost["pass_equivalents"])
    assert report["kept"]["candidates_per_second"] > 0
    for part in (report, report["kept"], report["gradient"], report["search"]):
        assert part["share_of_peak"] > 0


def test_a_profile_has_each_kernel_as_often_as_it_runs(report):
    def calls(part):
        return {row["kernel"]: row["calls"] for row in part["profile"]}

    layers = json.loads((MODEL / "config.json").read_text())["num_hidden_layers"]
    assert calls(report["gradient"])["attend_backward"] == layers
    assert "attend_backward" not in calls(report["kept"])
    assert calls(report)["cross_entropy"] > 0
    assert sum(row["share"] for row in report["profile"]) == pytest.approx(1)


def test_the_terminal_gets_a_profile_only_if_asked():
    plain, profiled = (run([*COMMAND, *more]).stdout for more in ([], ["--profile"]))
    assert all(f"\n{word} " in plain for word in ("pass", "gradient", "candidates/s", "search"))
    assert "between kernels" in profiled
    assert "between kernels" not in plain
