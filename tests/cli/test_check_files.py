"""`check` finds the files beside a config that override its scaling."""

import json

import pytest
from test_check import ENGINES, YARN, check, engines_that_say, folder_with

PARAMS = {"dim": 32, "rope_theta": 5e5}
BOTH = ("consolidated.safetensors", "model-00001-of-00001.safetensors")


def mistral(tmp_path, changes, params, weights=BOTH):
    (tmp_path / "params.json").write_text(json.dumps(PARAMS | params))
    for name in weights:
        (tmp_path / name).touch()
    return folder_with(tmp_path, changes | {"model_type": "mistral"})


@pytest.mark.parametrize(
    ("changes", "params", "weights", "expected"),
    [
        ({}, {}, BOTH, set()),
        ({"rope_scaling": YARN}, {"yarn": YARN}, BOTH, set()),
        ({"rope_scaling": YARN}, {}, BOTH[1:], set()),
        ({"rope_scaling": YARN}, {}, BOTH, {"vllm"}),
        ({"rope_scaling": YARN}, {}, BOTH[:1], {"vllm", "sglang"}),
        ({"rope_scaling": YARN}, {"yarn": YARN | {"factor": 2}}, BOTH, {"vllm"}),
        ({"rope_scaling": YARN}, {"yarn": YARN, "max_seq_len": 32768}, BOTH, {"vllm"}),
        ({"rope_theta": 4e6}, {}, BOTH, {"vllm"}),
    ],
)
def test_params_json_that_counts_and_differs(tmp_path, changes, params, weights, expected):
    folder = mistral(tmp_path, changes, params, weights)
    assert engines_that_say(folder, "faults", "params.json") == expected


@pytest.mark.parametrize(
    ("file", "limits", "expected"),
    [
        ("generation_config.json", {"max_length": 32768}, {"transformers", "transformers4"}),
        ("generation_config.json", {"max_length": 131072}, set()),
        ("generation_config.json", {"max_length": 32768, "max_new_tokens": 99}, set()),
        ("sentence_bert_config.json", {"max_seq_length": 32768}, {"vllm"}),
    ],
)
def test_a_limit_is_a_fault_beside_a_scaling_and_else_a_warning(tmp_path, file, limits, expected):
    (tmp_path / file).write_text(json.dumps(limits))
    scaled = folder_with(tmp_path, {"rope_scaling": YARN})
    assert engines_that_say(scaled, "faults", file) == expected
    stock = folder_with(tmp_path, {})
    assert engines_that_say(stock, "warnings", file) == expected
    assert not any(check(stock, engine)["faults"] for engine in ENGINES)


def test_a_damaged_file_is_a_fault_where_it_is_read(tmp_path):
    (tmp_path / "generation_config.json").write_text("{")
    found = engines_that_say(folder_with(tmp_path, {}), "faults", "generation_config.json")
    assert found == {"transformers", "transformers4"}
