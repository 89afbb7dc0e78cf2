"""What single families keep in their configs and checkpoints, beside transformers."""

import json
import shutil

import pytest
import torch
from families import (
    FAMILIES,
    IDS,
    SECTIONS,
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
from quantised import mxfp4
from reference import TOLERANCE, largest_gap, read_json, ropesearch
from ropesearch import apply, read_search
from safetensors.torch import load_file, save_file

TO_TRANSFORMERS = ("--engine", "transformers", "--out")


def searched_and_exported(model, tmp_path, *options):
    """The export's text config, once transformers has given it the scored losses."""
    out, export = tmp_path / "run", tmp_path / "export"
    ropesearch(*search_command(model, out, "--no-gains", *options))
    ropesearch("export", out, *TO_TRANSFORMERS, export)
    scored = ours(model, "--scaling", out)
    assert largest_gap(scored, ours(model)) > 10 * TOLERANCE
    assert largest_gap(theirs(export), scored) < TOLERANCE
    config = read_json(export / "config.json")
    return config.get("text_config", config)


def test_an_export_and_the_adapter_keep_multimodal_sections(tmp_path):
    model = make_family(tmp_path / "model", "qwen3_vl")
    assert SECTIONS.items() <= searched_and_exported(model, tmp_path)["rope_scaling"].items()
    adapted = load_family(model)
    apply(adapted, read_search(tmp_path / "run").exportable, "long_factors")
    assert SECTIONS.items() <= adapted.config.text_config.rope_parameters.items()
    ids, greedy = torch.tensor([IDS[:60]]), {"max_new_tokens": 8, "do_sample": False}
    stock = load_family(tmp_path / "export")
    assert adapted.generate(ids, **greedy).equal(stock.generate(ids, **greedy))
    with pytest.raises(ValueError, match="only text"):
        adapted(input_ids=ids, image_grid_thw=torch.tensor([[1, 2, 2]]))


def test_ministral_keeps_its_temperature_under_a_shipped_yarn(tmp_path):
    shipped = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": WINDOW // 4}
    shipped |= {"mscale": 1.0, "mscale_all_dim": 1.0, "max_position_embeddings": WINDOW}
    rope = FAMILIES["ministral3"][1]["rope_parameters"] | shipped
    model = make_family(tmp_path / "model", "ministral3", rope_parameters=rope)
    assert largest_gap(ours(model), theirs(model)) < TOLERANCE
    written = searched_and_exported(model, tmp_path)["rope_scaling"]
    for key in ("llama_4_scaling_beta", "original_max_position_embeddings"):
        assert written[key] == rope[key]
    done = run("export", tmp_path / "run", "--switching", *TO_TRANSFORMERS, tmp_path / "no")
    assert "must keep its original length of 16" in done.stderr
    adapted = load_family(model)
    apply(adapted, read_search(tmp_path / "run").exportable, "long_factors")
    assert largest_gap(their_losses(adapted, IDS), theirs(tmp_path / "export")) < TOLERANCE


def test_gemma_4s_still_pairs_stay_still_under_every_scaling(tmp_path):
    model = make_family(tmp_path / "model", "gemma4_text-experts")
    factors = searched_and_exported(model, tmp_path)["rope_parameters"]["full_attention"]
    assert [factor > 1e15 for factor in factors["long_factor"]] == [False] * 4 + [True] * 4
    assert "yarn" in read_json(tmp_path / "run/summary.json")["holdout"]
    assert ours(model, "--scaling", "none").equal(ours(model))
    rope = read_json(model / "config.json")["rope_parameters"]
    rope["full_attention"]["factor"] = 4.0
    scaled = ours(model, "--scaling", "linear:4")
    edit_json(model / "config.json", rope_parameters=rope)
    assert largest_gap(scaled, theirs(model)) < TOLERANCE
    assert largest_gap(scaled, ours(model)) < 1e-5


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"num_kv_shared_layers": 6}, "no earlier layer"),
        ("gemma4_text", {"per_layer_config": {"0": {"head_dim": 32}}}, "for all full layers"),
        ("gemma4_text", {"rope_scaling": {"rope_type": "linear", "factor": 2}}, "full_attention"),
        ("gpt_oss", {"swiglu_limit": 9}, "swiglu_limit"),
        ("cohere", {"use_qk_norm": True}, "use_qk_norm"),
        ("stablelm", {"qk_layernorm": True}, "qk_layernorm"),
    ],
)
def test_a_variant_that_is_not_implemented_is_refused(tmp_path, name, changes, cause):
    (tmp_path / "config.json").write_text(json.dumps(text_settings(name, **changes)))
    done = run("bench", "--model", tmp_path, "--length", 64, "--device", "cpu")
    assert done.returncode == 2
    assert cause in done.stderr


def test_qwen3_vls_experts_are_read_transposed_as_they_are_published(tmp_path):
    model = make_family(tmp_path, "qwen3_vl_moe")
    usual, weights = ours(model), load_file(model / "model.safetensors")
    turned = {key: x.mT.contiguous() for key, x in weights.items() if ".experts." in key}
    save_file(weights | turned, model / "model.safetensors")
    assert {x.ndim for x in turned.values()} == {3}
    assert largest_gap(ours(model), theirs(model)) < TOLERANCE
    assert largest_gap(ours(model), usual) < TOLERANCE


def test_gpt_oss_is_read_in_mxfp4(tmp_path):
    plain = make_family(tmp_path / "plain", "gpt_oss", intermediate_size=32)
    packed = shutil.copytree(plain, tmp_path / "packed")
    expanded = load_file(plain / "model.safetensors")
    stored = dict(expanded)
    for key in [key for key in stored if key.endswith(("gate_up_proj", "down_proj"))]:
        parts, values = mxfp4(stored.pop(key).mT.contiguous())
        stored |= {key + ending: x.contiguous() for ending, x in parts.items()}
        expanded[key] = values.mT.contiguous()
    save_file(expanded, plain / "model.safetensors")
    save_file(stored, packed / "model.safetensors")
    edit_json(packed / "config.json", quantization_config={"quant_method": "mxfp4"})
    for found in (ours(packed), on_host_device(packed)):
        assert largest_gap(found, theirs(plain)) < TOLERANCE
    summaries = [
        ropesearch(*search_command(x, tmp_path / f"{x.name}-run")) for x in (plain, packed)
    ]
    losses = [one["holdout"]["searched_with_gains"] for one in summaries]
    assert losses[0] == pytest.approx(losses[1], abs=TOLERANCE)


def test_kimi_k2_is_deepseek_v3_under_another_name(tmp_path):
    model = make_family(tmp_path / "model", "deepseek_v3")
    expected = theirs(model)
    edit_json(model / "config.json", model_type="kimi_k2")
    assert largest_gap(ours(model), expected) < TOLERANCE
    ropesearch(*search_command(model, tmp_path / "run", "--engine", "transformers", "--no-gains"))
    ropesearch("export", tmp_path / "run", *TO_TRANSFORMERS, tmp_path / "export")
    edit_json(tmp_path / "export/config.json", model_type="deepseek_v3")
    scored = ours(model, "--scaling", tmp_path / "run")
    assert largest_gap(theirs(tmp_path / "export"), scored) < TOLERANCE


def test_stablelm_with_a_parallel_residual_has_one_norm(tmp_path):
    model = make_family(tmp_path, "stablelm", use_parallel_residual=True)
    assert largest_gap(ours(model), theirs(model)) < TOLERANCE


def test_layers_that_predict_further_tokens_are_not_run(tmp_path):
    model = make_family(tmp_path, "glm4_moe", num_nextn_predict_layers=1)
    expected, weights = theirs(model), load_file(model / "model.safetensors")
    weights["model.layers.4.eh_proj.weight"] = torch.ones(64, 128)
    save_file(weights, model / "model.safetensors")
    assert largest_gap(ours(model), expected) < TOLERANCE
