"""Each family against transformers: its losses on both backends, and a search's round trip."""

import json
import shutil
import subprocess

import engines
import pytest
import torch
from families import DEMO, FAMILIES, WRAPPERS, load_family, make_family, text_settings, their_losses
from models import WINDOW, edit_json, random_ids
from reference import (
    PROGRAM,
    TOLERANCE,
    largest_gap,
    our_losses,
    read_json,
    ropesearch,
    write_tokens,
)
from ropesearch import apply, read_search
from safetensors.torch import load_file, save_file

LENGTH = 4 * WINDOW
IDS = random_ids(LENGTH - 5)


def ours(model, *options, ids=IDS):
    return our_losses(model, write_tokens(model / "tokens.jsonl", [ids]), *options)[0]


def theirs(model, ids=IDS):
    return their_losses(load_family(model), ids)


def search_command(model, out, *options):
    text = ("--data", DEMO / "text/chronicle_00.txt", "--target-length", LENGTH)
    small = ("--objective", "ppl", "--max-evals", 10, "--holdout-samples", 1, "--device", "cpu")
    return ("search", "--model", model, "--out", out, *text, *small, *options)


def run(*arguments):
    words = [str(word) for word in (PROGRAM, *arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module", params=[*FAMILIES, *WRAPPERS])
def family(request, tmp_path_factory):
    return make_family(tmp_path_factory.mktemp(request.param), request.param)


def test_every_token_on_the_cpu_and_on_the_host_device(family):
    expected = theirs(family)
    assert largest_gap(ours(family), expected) < TOLERANCE
    command = [PROGRAM.with_name("host_device_losses"), family, *map(str, IDS)]
    assert (
        largest_gap(torch.tensor(json.loads(subprocess.check_output(command))), expected)
        < TOLERANCE
    )
    # An angle that is off by 1% would fail.
    assert largest_gap(ours(family, "--scaling", "linear:1.01"), expected) > 10 * TOLERANCE


def test_a_search_and_its_export_round_trip(family, tmp_path):
    out = tmp_path / "run"
    summary = ropesearch(*search_command(family, out))
    sample = read_json(out / "samples/holdout-0000.jsonl")["input_ids"]
    ropesearch("export", out, "--engine", "transformers", "--out", tmp_path / "export")
    assert theirs(tmp_path / "export", sample).mean().item() == pytest.approx(
        summary["holdout"]["searched"], abs=1e-4
    )
    assert read_json(out / "config.json") == read_json(tmp_path / "export/config.json")
    adapted = load_family(family)
    apply(adapted, read_search(out).exportable)
    for ids in (IDS, IDS[:WINDOW]):
        expected = theirs(tmp_path / "export", ids)
        assert largest_gap(ours(family, "--scaling", out, ids=ids), expected) < TOLERANCE
        assert (
            largest_gap(ours(family, "--scaling", out / "config.json", ids=ids), expected)
            < TOLERANCE
        )
        assert largest_gap(ours(tmp_path / "export", ids=ids), expected) < TOLERANCE
        assert largest_gap(their_losses(adapted, ids), expected) < TOLERANCE


@pytest.mark.parametrize("name", FAMILIES)
def test_the_older_layout_and_absent_keys_mean_what_they_do_to_transformers(tmp_path, name):
    model = make_family(tmp_path, name)
    settings = text_settings(name)
    optional = [
        "rope_theta",
        "rms_norm_eps",
        "layer_norm_eps",
        "rotary_emb_base",
        "rotary_pct",
        "rope_local_base_freq",
        "layer_types",
        "no_rope_layers",
        "max_window_layers",
        "query_pre_attn_scalar",
        "attn_logit_softcapping",
        "final_logit_softcapping",
    ]
    sparse = {key: value for key, value in settings.items() if key not in optional}
    for config in (
        settings,
        sparse,
        sparse | {"sliding_window_pattern": 3} if name == "gemma3_text" else settings,
    ):
        (model / "config.json").write_text(json.dumps(config))
        assert largest_gap(ours(model), theirs(model)) < TOLERANCE


def test_a_window_that_is_switched_off_is_full_attention(tmp_path):
    model = make_family(tmp_path, "qwen2", use_sliding_window=False)
    full = theirs(model)
    edit_json(model / "config.json", sliding_window=4, layer_types=None)
    assert largest_gap(ours(model), full) < TOLERANCE


def test_mistral_with_layer_types_slides_only_where_they_say(tmp_path):
    model = make_family(tmp_path, "mistral")
    edit_json(model / "config.json", layer_types=["sliding_attention", "full_attention"] * 2)
    assert largest_gap(ours(model), theirs(model)) < TOLERANCE


@pytest.mark.parametrize("kind", ["su", "yarn"])
def test_phi3s_other_names_for_longrope(tmp_path, kind):
    model = make_family(tmp_path, "phi3")
    rope = {"type": kind, "short_factor": [1.1] * 6, "long_factor": [1, 2, 3, 4, 5, 6]}
    (model / "config.json").write_text(
        json.dumps(
            text_settings("phi3") | {"rope_scaling": rope, "max_position_embeddings": LENGTH}
        )
    )
    assert largest_gap(ours(model), theirs(model)) < TOLERANCE


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_a_multimodal_folder_in_either_naming_with_a_head_of_its_own(tmp_path, prefix):
    alone = make_family(tmp_path / "alone", "mistral")
    model = shutil.copytree(alone, tmp_path / "wrapped")
    wrapped = {"model_type": "mistral3", "text_config": read_json(alone / "config.json")}
    (model / "config.json").write_text(json.dumps(wrapped))
    head = "lm_head." if prefix.startswith("model") else "language_model.lm_head."
    tensors = load_file(alone / "model.safetensors")
    save_file(
        {
            name.replace("model.", prefix).replace("lm_head.", head): tensor
            for name, tensor in tensors.items()
        },
        model / "model.safetensors",
    )
    assert largest_gap(ours(model), theirs(alone)) < TOLERANCE


def test_a_search_warns_of_a_window_on_every_layer_and_needs_a_scaled_layer(tmp_path):
    def stderr(name, **changes):
        return run(
            *search_command(
                make_family(tmp_path / name, name, **changes), tmp_path / "run", "--dry-run"
            )
        ).stderr

    assert "every layer slides over 37 tokens" in stderr("mistral")
    assert "Warning" not in stderr("gemma2")
    assert "nothing to search" in stderr("smollm3", no_rope_layers=[0] * 4)


# Within what each engine's own code for the family can express.
ELSEWHERE = [
    ("llama.cpp", "qwen3", {"use_sliding_window": False, "attention_bias": False}),
    ("llama.cpp", "phi3", {"sliding_window": None}),
    ("llama.cpp", "smollm3", {"no_rope_layers": [1, 1, 1, 0], "use_sliding_window": False}),
    ("llama.cpp", "gpt_neox", {}),
    ("llama.cpp", "olmo2", {}),
    ("llama.cpp", "gemma2", {"query_pre_attn_scalar": 16}),
    ("llama.cpp", "gemma3_text", {"query_pre_attn_scalar": 16}),
    *[("transformers4", name, {}) for name in ("phi3", "gpt_neox", "gemma3_text")],
]


@pytest.mark.parametrize(("engine", "name", "changes"), ELSEWHERE)
def test_a_search_for_another_engine_runs_there(tmp_path, engine, name, changes):
    if not engines.is_installed(engine):
        pytest.skip(f"{engine} is not installed; see docs/engines.md")
    model, out = make_family(tmp_path / "model", name, **changes), tmp_path / "run"
    ropesearch(*search_command(model, out, "--engine", engine))
    gguf = (
        ("--gguf", engines.write_gguf(model, tmp_path / "plain.gguf"))
        if engine == "llama.cpp"
        else ()
    )
    ropesearch("export", out, "--engine", engine, "--out", tmp_path / "export", *gguf)
    found = engines.mean_losses(engine, tmp_path / "export", LENGTH, [IDS])[0]
    assert found == pytest.approx(ours(model, "--scaling", out).mean().item(), abs=TOLERANCE)
    assert found != pytest.approx(ours(model).mean().item(), abs=TOLERANCE)


def test_an_engine_that_would_run_something_else_is_refused(tmp_path):
    gemma2 = make_family(tmp_path / "2", "gemma2")
    assert (
        "mlx reads no scaling for gemma2"
        in run(*search_command(gemma2, tmp_path / "no", "--engine", "mlx")).stderr
    )
    gemma3 = make_family(tmp_path / "3", "gemma3_text")
    (tmp_path / "hot.json").write_text(
        json.dumps({"type": "yarn", "factor": 4, "attention_factor": 1.5})
    )
    source = (
        tmp_path / "hot.json",
        "--model",
        gemma3,
        "--gguf",
        engines.write_gguf(gemma3, tmp_path / "plain.gguf"),
    )
    assert (
        "own attention factor"
        in run("export", *source, "--engine", "llama.cpp", "--out", tmp_path / "no").stderr
    )
    assert not (tmp_path / "no").exists()
