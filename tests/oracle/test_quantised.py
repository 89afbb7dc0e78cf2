"""Quantised checkpoints against transformers on the same weights expanded, and their exports."""

import json
import re

import pytest
import torch
from families import make_family, on_host_device, ours, run, run_passes, search_command, theirs
from models import edit_json
from quantised import FORMATS, FP8, quantise, save
from reference import TOLERANCE, largest_gap, read_json, ropesearch
from safetensors.torch import load_file
from test_branches import scalings
from test_gains import TO_TRANSFORMERS, make_llama, refusal, scoring, write_gains
from test_gradients import SHORT_TEXT, Differentiable, check, expect, make_request, with_gains

UP = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_llama(tmp_path_factory.mktemp("llama"), intermediate_size=96, attention_bias=True)


def assert_same_losses(packed, twin):
    expected = theirs(twin)
    gaps = [largest_gap(found, expected) for found in (ours(packed), on_host_device(packed))]
    print("largest differences:", gaps)
    assert all(gap < TOLERANCE for gap in gaps)
    return expected


@pytest.mark.parametrize("form", [form for form in FORMATS if form != "mxfp4"])
def test_a_checkpoint_with_a_quantization_config_is_read(llama, tmp_path, form):
    expected = assert_same_losses(*quantise(llama, tmp_path, form))
    # The weights before they were rounded would fail.
    assert largest_gap(ours(llama), expected) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "form", "changes"),
    [
        ("phi3", "fp8-partial-blocks", {}),
        ("gpt_neox", "gptq-reordered", {}),
        ("deepseek_v3", "fp8-partial-blocks", {}),
        ("qwen3_next", "awq", {}),
        ("gemma3", "gptq", {}),
        ("qwen3_moe", "mxfp4", {"stacks": True, "moe_intermediate_size": 32}),
        ("qwen3_moe", "fp8-partial-blocks", {"stacks": True}),
        ("llama4_text", "fp8-tensor", {"stacks": True}),
    ],
    ids=str,
)
def test_weights_that_are_split_regrouped_stacked_or_tied(tmp_path, name, form, changes):
    own = {key: value for key, value in changes.items() if key != "stacks"}
    layers = {} if name in ("qwen3_next", "llama4_text") else {"num_hidden_layers": 2}
    model = make_family(tmp_path / "model", name, **layers | own)
    assert_same_losses(*quantise(model, tmp_path, form, "stacks" in changes))


@pytest.mark.parametrize(
    ("form", "file", "written"),
    [
        ("modelopt-nvfp4", "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
        ("gptq", "quantize_config.json", {"bits": 4, "group_size": 16}),
    ],
)
def test_a_file_beside_the_config_is_read_and_exported(llama, tmp_path, form, file, written):
    packed, _ = quantise(llama, tmp_path, form)
    expected = ours(packed, "--scaling", "yarn:4")
    edit_json(packed / "config.json", quantization_config=None)
    (packed / file).write_text(json.dumps(written))
    ropesearch("export", "yarn:4", "--model", packed, *TO_TRANSFORMERS, tmp_path / "out")
    assert read_json(tmp_path / "out" / file) == written
    assert largest_gap(ours(tmp_path / "out"), expected) < TOLERANCE


@pytest.mark.parametrize("form", ["fp8-partial-blocks", "awq"])
def test_gradients_are_those_of_autograd(llama, tmp_path, form):
    packed, twin = quantise(llama, tmp_path, form)
    model = Differentiable(twin)
    scaling, reference = (with_gains(own, model.model.config, 0) for own in scalings(8))
    scaling["start_tokens"] = 0
    asked = make_request(scaling, SHORT_TEXT, {}, reference)
    wanted = expect(SHORT_TEXT, scaling, *[model.asker(reference)] * 2, reference)
    for device in ("cpu", "host"):
        check(asked, run_passes(packed, device, [asked])[0], *wanted)


def test_a_search_exports_what_it_scored_and_is_tied_to_the_scales(llama, tmp_path):
    packed, twin = quantise(llama, tmp_path, "awq")
    out, exported = tmp_path / "run", tmp_path / "export"
    summary = ropesearch(*search_command(packed, out))
    ropesearch("export", out, "--switching", *TO_TRANSFORMERS, exported)
    config = read_json(exported / "config.json")
    assert config.pop("quantization_config") == FORMATS["awq"][1]
    weights = packed / "model.safetensors"
    assert (exported / weights.name).read_bytes() == weights.read_bytes()
    (twin / "config.json").write_text(json.dumps(config))
    sample = read_json(out / "samples/holdout-0000.jsonl")["input_ids"]
    searched = summary["holdout"]["searched"]
    assert theirs(twin, sample).mean().item() == pytest.approx(searched, abs=1e-4)

    edit_tensor(packed, UP + ".scales", lambda scales: 2 * scales)
    assert "have changed" in refusal("export", out, *TO_TRANSFORMERS, tmp_path / "other")


def edit_tensor(model, name, change):
    tensors = load_file(model / "model.safetensors")
    changed = change(tensors.pop(name, None))
    save(tensors | ({} if changed is None else {name: changed}), model)


def same_outputs(_, output):
    output[:] = output[:, :1].clone()


def same_for_all(query, output):
    same_outputs(output, query)
    same_outputs(query, output)


@pytest.mark.parametrize(
    ("form", "edit", "limit"),
    [
        ("fp8-head-blocks", None, TOLERANCE),
        ("ct-int8-zeros", None, TOLERANCE),
        ("ct-int8-channel", same_outputs, TOLERANCE),
        ("fp8-tensor", same_for_all, TOLERANCE),
        ("awq", None, 0.03),  # Its scales are rounded to fp16 again.
    ],
)
def test_gains_fold_into_the_scales_and_leave_the_codes(llama, tmp_path, form, edit, limit):
    packed, twin = quantise(llama, tmp_path, form)
    gains = write_gains(packed, tmp_path / "gains.safetensors", *filter(None, [edit]))
    ropesearch("export", gains, "--model", packed, *TO_TRANSFORMERS, tmp_path / "out")
    expected = ours(twin, "--scaling", gains)
    assert largest_gap(ours(tmp_path / "out"), expected) < limit
    assert largest_gap(ours(packed, "--scaling", gains.with_suffix(".json")), expected) > 10 * limit
    before, after = (load_file(x / "model.safetensors") for x in (packed, tmp_path / "out"))
    changed = {name for name in before if not before[name].double().equal(after[name].double())}
    assert all(re.search(r"[qo]_proj\.\w*(scale|bias)", name) for name in changed)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (
            "fp8-partial-blocks",
            "q_proj.weight_scale_inv: one scale serves heads whose gains differ",
        ),
        ("ct-fp8-channel", "o_proj.weight_scale: one scale serves"),
        ("gptq-reordered", "o_proj.scales: one scale serves"),
        ("modelopt-nvfp4", "too few bits"),
    ],
)
def test_gains_that_the_scales_cannot_take_are_refused_with_a_way_on(llama, tmp_path, form, cause):
    packed, _ = quantise(llama, tmp_path, form)
    gains = write_gains(packed, tmp_path / "gains.safetensors")
    message = refusal("export", gains, "--model", packed, *TO_TRANSFORMERS, tmp_path / "out")
    assert cause in message
    assert "unquantised checkpoint as --model" in message
    assert not (tmp_path / "out").exists()


def last_is(value):
    def change(tensor):
        values = tensor.double()
        values.view(-1)[-1] = value
        return values.to(tensor.dtype)

    return change


@pytest.mark.parametrize(
    ("form", "tensor", "change", "cause"),
    [
        ("fp8-head-blocks", "weight_scale_inv", lambda _: None, "have no tensor"),
        ("fp8-head-blocks", "weight_scale_inv", lambda x: x.T, "[4, 6], but config.json implies"),
        ("fp8-head-blocks", "weight_scale_inv", lambda x: x.long(), "its dtype is I64"),
        ("fp8-head-blocks", "weight_scale_inv", last_is(torch.nan), "not finite"),
        ("ct-fp8-channel", "weight_scale", last_is(torch.inf), "not finite"),
        ("ct-int4-zeros", "weight_zero_point", lambda _: None, "have no tensor"),
        ("ct-int4", "weight_packed", lambda x: x[:, 1:], "implies [96, 8]"),
        ("ct-mxfp4", "weight_scale", last_is(255), "not finite"),
        ("ct-nvfp4", "weight_global_scale", last_is(0), "the scale is 0"),
        ("modelopt-nvfp4", "weight_scale_2", lambda _: None, "have no tensor"),
        ("modelopt-nvfp4", "weight_scale", lambda x: (x.float() * torch.nan).to(FP8), "not finite"),
        ("modelopt-nvfp4", "pre_quant_scale", lambda _: torch.ones(64), "not implemented"),
        ("awq", "act.scales", lambda _: torch.ones(96), "not implemented"),
        ("awq", "qzeros", lambda x: x[1:], "implies [4, 12]"),
        ("awq", "scales", last_is(torch.inf), "not finite"),
        ("gptq", "g_idx", last_is(4), "it names group 4"),
        ("gptq", "g_idx", last_is(-1), "it names group -1"),
    ],
)
def test_a_damaged_or_inconsistent_tensor_is_named(llama, tmp_path, form, tensor, change, cause):
    packed, _ = quantise(llama, tmp_path, form)
    edit_tensor(packed, f"{UP}.{tensor}", change)
    message = refusal(*scoring(packed, "none"))
    assert f"{UP}.{tensor}" in message
    assert cause in message


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes"'),
        ({"version": "GEMV"}, 'version is "GEMV"'),
        ({"bits": 3}, "bits is 3"),
        ({"group_size": 32}, "its shape is [4, 1024], but config.json implies [2, 1024]"),
        ({"quant_method": "gptq"}, "qweight: its shape is [64, 128]"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, '"marlin"'),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, '"W4A8_AWQ"'),
        ({"quant_method": "fp8"}, "awq or gptq"),
        ({"quant_method": "fp8", "weight_block_size": [0, 8]}, "two sizes above 0"),
        ({"quant_method": "compressed-tensors", "format": "marlin-24"}, '"marlin-24"'),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": {}}}, "transform_config"),
    ],
    ids=str,
)
def test_a_method_that_is_not_read_or_not_the_tensors_is_refused(llama, tmp_path, changes, cause):
    packed, _ = quantise(llama, tmp_path, "awq")
    edit_json(packed / "config.json", quantization_config=FORMATS["awq"][1] | changes)
    assert cause in refusal(*scoring(packed, "none"))


def test_weights_that_do_not_fit_are_streamed_and_the_dry_run_counts_it(llama, tmp_path):
    packed, _ = quantise(llama, tmp_path, "fp8-head-blocks")
    size = sum(tensor.nbytes for tensor in load_file(packed / "model.safetensors").values())
    dry_run = (*search_command(packed, tmp_path / "run"), "--dry-run")
    roomy = ropesearch(*dry_run)
    assert (roomy["streamed_bytes"], roomy["streaming_hours"]) == (0, 0)
    limit = ("--max-memory", roomy["bytes_per_worker"] + size - 1)
    tight = ropesearch(*dry_run, *limit)
    assert (tight["streamed_bytes"], tight["workers"]) == (size, 1)
    assert 0 < tight["streaming_hours"] < tight["hours"]
    assert "stream the weights" in run(*dry_run, *limit).stdout
