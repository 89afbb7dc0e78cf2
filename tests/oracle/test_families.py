"""Each family against transformers: its losses on both backends, and a search's round trip."""

import json
import re
import shutil

import engines
import pytest
from families import (
    DEMO,
    FAMILIES,
    IDS,
    LENGTH,
    WRAPPERS,
    load_family,
    make_family,
    on_host_device,
    ours,
    run,
    search_command,
    text_settings,
    their_losses,
    theirs,
)
from models import WINDOW, edit_json
from reference import TOLERANCE, largest_gap, read_json, ropesearch
from ropesearch import apply, read_search
from safetensors.torch import load_file, save_file


@pytest.fixture(scope="module", params=[*FAMILIES, *WRAPPERS])
def family(request, tmp_path_factory):
    return make_family(tmp_path_factory.mktemp(request.param), request.param)


def test_every_token_on_the_cpu_and_on_the_host_device(family):
    expected = theirs(family)
    gaps = [largest_gap(found, expected) for found in (ours(family), on_host_device(family))]
    print("largest differences:", gaps)
    assert all(gap < TOLERANCE for gap in gaps)
    # An angle that is off by 1% would fail.
    assert largest_gap(ours(family, "--scaling", "linear:1.01"), expected) > 10 * TOLERANCE


def test_sixteen_bits_and_fused_attention_on_the_host_device(family):
    # Rounding may send a token to another expert or key, so only most tokens stay near.
    gaps = (on_host_device(family, "fp16") - ours(family)).abs()
    assert gaps.isfinite().all()
    assert 0 < gaps.median() < 0.02


def test_threads_and_unscored_rows_change_no_bit(family):
    every = ours(family, "--threads", 1)
    assert ours(family, "--threads", 3).equal(every)
    last = {"input_ids": IDS, "scored_spans": {"needle": [len(IDS) - 1, len(IDS)]}}
    (family / "last.jsonl").write_text(json.dumps(last))
    alone = ropesearch(
        "score", "--device", "cpu", "--model", family, "--tokens", family / "last.jsonl"
    )
    assert alone["loss"] == every[-1].item()


def test_memory_is_linear_in_the_length(family):
    def least(length):
        tight = ("--length", length, "--max-memory", 1, "--device", "cpu")
        needed = re.search(
            r"need at least ([\d.]+) (.)iB", run("bench", "--model", family, *tight).stderr
        )
        return float(needed[1]) * {"M": 1, "G": 1024}[needed[2]]

    assert 9.9 < least("1000k") / least("100k") < 10.02


def test_validate_gives_an_answer_the_loss_that_transformers_does(family, tmp_path):
    source = ("--model", family, "--data", DEMO / "text/chronicle_00.txt", "--device", "cpu")
    line = {"input": "The river rose, and the town", "outputs": ["fell"]}
    (tmp_path / "own.jsonl").write_text(json.dumps(line))
    own = (
        "--tasks",
        "none",
        "--ruler",
        tmp_path / "own.jsonl",
        "--keep-items",
        "--text-samples",
        1,
    )
    out = tmp_path / "out"
    summary = ropesearch("validate", *source, *own, "--lengths", LENGTH, "--out", out)
    item = json.loads((out / "items.jsonl").read_text().splitlines()[-1])
    [cell] = summary["scalings"][0]["tasks"]["ruler:own"]["lengths"].values()
    expected = theirs(family, item["input_ids"])[item["answer_begin"] - 1 :].sum().item()
    assert cell["answer_loss"] == pytest.approx(expected, abs=TOLERANCE)


def test_a_search_and_its_export_round_trip(family, tmp_path):
    out = tmp_path / "run"
    if read_json(family / "config.json")["model_type"] == "llama4_text":
        assert "no factor to extend" in run(*search_command(family, out)).stderr
        assert not out.exists()
        return
    summary = ropesearch(*search_command(family, out))
    sample = read_json(out / "samples/holdout-0000.jsonl")["input_ids"]
    target = ("--engine", "transformers", "--switching", "--out", tmp_path / "export")
    ropesearch("export", out, *target)
    assert theirs(tmp_path / "export", sample).mean().item() == pytest.approx(
        summary["holdout"]["searched"], abs=1e-4
    )
    assert read_json(out / "config.json") == read_json(tmp_path / "export/config.json")
    linear = '"linear_attention"' in (family / "config.json").read_text()
    assert summary["method"] == ("kept_evolution" if linear else "gradients")
    adapted = load_family(family)
    apply(adapted, read_search(out).with_gains)
    assert their_losses(adapted, sample).mean().item() == pytest.approx(
        summary["holdout"]["searched_with_gains"], abs=1e-4
    )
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
    # Its weights fit only one pattern of layers, so they take the default one.
    changes = {"layer_types": None} if name.startswith(("qwen3_next", "qwen3_5", "gemma4")) else {}
    if name == "gemma4_text":
        changes |= {"num_hidden_layers": 9}
    model = make_family(tmp_path, name, **changes)
    settings = text_settings(name, **changes)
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
        "norm_topk_prob",
        "routed_scaling_factor",
        "topk_method",
        "floor_scale",
        "attn_scale",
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


def test_olmo3_keeps_its_sliding_layers_base_through_an_export(tmp_path):
    model, out = make_family(tmp_path / "model", "olmo3"), tmp_path / "export"
    usual = ours(model)
    by_type = read_json(model / "config.json")["rope_parameters"]
    by_type["sliding_attention"]["rope_theta"] = 50.0
    edit_json(model / "config.json", rope_parameters=by_type)
    assert largest_gap(ours(model), theirs(model)) < TOLERANCE
    assert largest_gap(ours(model), usual) > 10 * TOLERANCE
    source = ("mrrope:4", "--model", model, "--target-length", LENGTH)
    ropesearch("export", *source, "--engine", "transformers", "--out", out)
    assert largest_gap(ours(model, "--scaling", "mrrope:4"), theirs(out)) < TOLERANCE


@pytest.mark.parametrize("engine", ["sglang", "llama.cpp"])
def test_olmo3_with_two_bases_is_refused_where_an_engine_has_one(tmp_path, engine):
    model = make_family(tmp_path / "model", "olmo3")
    source = ("yarn:4", "--model", model, "--target-length", LENGTH)
    if engine == "llama.cpp":
        source += ("--gguf", engines.write_gguf(model, tmp_path / "plain.gguf"))
    done = run("export", *source, "--engine", engine, "--out", tmp_path / "no")
    assert done.returncode == 2
    assert "the base 1000 in the sliding layers, where transformers 5 uses 500000" in done.stderr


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


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe", "deepseek_v3"])
def test_experts_that_are_stored_as_one_tensor(tmp_path, name):
    model = make_family(tmp_path, name)
    expected = ours(model)
    stacked = {key: tensor.clone() for key, tensor in load_family(model).state_dict().items()}
    assert any(key.endswith("experts.gate_up_proj") for key in stacked)
    save_file(stacked, model / "model.safetensors")
    assert ours(model).equal(expected)


def test_llama4s_text_model_inside_the_multimodal_one(tmp_path):
    model = make_family(tmp_path, "llama4_text")
    expected = theirs(model)
    tensors = load_file(model / "model.safetensors")
    renamed = {f"language_model.{key}": tensor.clone() for key, tensor in tensors.items()}
    save_file(renamed, model / "model.safetensors")
    wrapped = {"model_type": "llama4", "text_config": read_json(model / "config.json")}
    (model / "config.json").write_text(json.dumps(wrapped))
    assert largest_gap(ours(model), expected) < TOLERANCE


@pytest.mark.parametrize("options", [("--static",), ("--engine", "vllm")], ids=str)
def test_deepseeks_softmax_factor_survives_each_form_of_export(tmp_path, options):
    model, out = make_family(tmp_path / "model", "deepseek_v3"), tmp_path / "run"
    static = options == ("--static",)
    ropesearch(*search_command(model, out, *() if static else options))
    engine = ("--engine", "transformers") if static else ()
    done = ropesearch("export", out, "--out", tmp_path / "export", *engine, *options)
    assert done["form"] == ("static" if static else "yarn")
    assert largest_gap(ours(model, "--scaling", out), theirs(tmp_path / "export")) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("mixtral", {"num_experts_per_tok": 6}, "cannot choose 6 of 5"),
        ("mixtral", {"num_local_experts": 10**9}, "past the limit of 262144"),
        ("mixtral", {"num_local_experts": 6}, "config.json implies [6, 64]"),
        ("deepseek_v3", {"n_group": 5}, "of 5 groups"),
        ("deepseek_v2", {"topk_method": "magic"}, 'topk_method is "magic"'),
        ("deepseek_v32", {"q_lora_rank": None}, "needs a q_lora_rank"),
        ("qwen3_next", {"linear_key_head_dim": 256}, "past the limits of 128"),
        ("qwen3_next", {"linear_num_key_heads": 4}, "a multiple of linear_num_key_heads"),
        ("minimax", {"layer_types": ["mamba"] * 4}, '"mamba"'),
    ],
    ids=str,
)
def test_a_bad_config_of_a_sparse_or_linear_family(tmp_path, name, changes, cause):
    edit_json(make_family(tmp_path, name) / "config.json", **changes)
    done = run("bench", "--model", tmp_path, "--device", "cpu")
    assert done.returncode == 2
    assert cause in done.stderr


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
    ("llama.cpp", "olmo3", {"rope_theta": 500000, "attention_bias": False}),
    ("llama.cpp", "gemma2", {"query_pre_attn_scalar": 16}),
    ("llama.cpp", "gemma3_text", {"query_pre_attn_scalar": 16}),
    *[("transformers4", name, {}) for name in ("phi3", "gpt_neox", "gemma3_text")],
    *[(engine, "olmo3-published", {}) for engine in ("transformers4", "mlx")],
]


@pytest.mark.parametrize(("engine", "name", "changes"), ELSEWHERE)
def test_a_search_for_another_engine_runs_there(tmp_path, engine, name, changes):
    engines.need(engine)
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
    # An engine that ignored the export would run no scaling, since the shipped one is replaced.
    assert found != pytest.approx(ours(model, "--scaling", "none").mean().item(), abs=TOLERANCE)


def test_an_engine_that_would_run_something_else_is_refused(tmp_path):
    gemma2 = make_family(tmp_path / "2", "gemma2")
    assert (
        "mlx reads no scaling for gemma2"
        in run(*search_command(gemma2, tmp_path / "no", "--engine", "mlx")).stderr
    )
    unknown = run(*search_command(gemma2, tmp_path / "no", "--engine", "tensorrt-llm"))
    assert unknown.returncode == 2
    assert "not known whether tensorrt-llm runs a scaling for gemma2" in unknown.stderr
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
