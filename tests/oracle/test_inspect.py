"""`inspect` against transformers' own models, and against published figures."""

import json

import pytest
import torch
from compare_configs import compare
from families import OLMO3_YARN, load_family, make_family
from reference import ropesearch
from transformers import AutoConfig, AutoModelForCausalLM

SMALL = {
    "vocab_size": 90,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 12}
FAMILIES = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 8},
    "qwen2": GROUPED | {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 2},
    "gemma3_text": GROUPED | {"sliding_window": 8},
    "olmo3": GROUPED | {"sliding_window": 8},
    "gpt_neox": {},
    "mixtral": GROUPED | {"num_local_experts": 3},
    "granite": {"num_key_value_heads": 2},
}
LLAMA3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rope_theta": 5e5,
}


def inspect(config, folder, *options):
    config.save_pretrained(folder)
    return ropesearch("inspect", "--model", folder, *options)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cache_and_the_weights_are_those_of_transformers(tmp_path, family):
    config = AutoConfig.for_model(family, **SMALL, **FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config)
    layers = model(torch.ones(1, 30, dtype=torch.long), use_cache=True).past_key_values.layers
    # A sliding layer keeps one row less between steps than it attends to.
    rows = sum(layer.keys.shape[2] + layer.is_sliding for layer in layers)
    row_bytes = 2 * 2 * layers[0].keys[0, :, 0].numel()
    matrices = [p for name, p in model.named_parameters() if p.ndim > 1]
    report = inspect(config, tmp_path, "--target-length", 30)
    assert report["kv_cache"]["16"]["bytes_per_request"] == rows * row_bytes
    assert report["kv_cache"]["4"]["bytes_per_token"] == 6 * row_bytes / 4
    assert report["parameters"] == sum(p.numel() for p in matrices)
    assert not report["estimated"]


def floats_in(value):
    """In all the tensors that a cache holds."""
    if isinstance(value, torch.Tensor):
        return value.numel() if value.is_floating_point() else 0
    if isinstance(value, dict):
        return floats_in(list(value.values()))
    if isinstance(value, list):
        return sum(map(floats_in, value))
    return (
        floats_in(vars(value))
        if "Cache" in type(value).__name__ or "Layer" in type(value).__name__
        else 0
    )


SPARSE = [
    "qwen3_moe",
    "deepseek_v2",
    "deepseek_v3",
    "deepseek_v32",
    "llama4_text",
    "qwen3_next",
    "minimax",
    "qwen3_5_text",
    "gemma4_text",
    "gpt_oss",
]


@pytest.mark.parametrize("name", SPARSE)
def test_latent_chunked_and_linear_caches_are_those_of_transformers(tmp_path, name):
    model = load_family(make_family(tmp_path, name))
    cache = model(torch.ones(1, 100, dtype=torch.long), use_cache=True).past_key_values
    report = ropesearch("inspect", "--model", tmp_path, "--target-length", 100)
    # Two bytes a value, and two more for each of a recurrent state.
    states = 2 * 6 * 12 * 10 * name.startswith(("qwen3_next", "qwen3_5"))
    states += 2 * 4 * 16 * 16 * (name == "minimax")
    # As above, a chunked or sliding layer keeps one row less.
    short = 2 * 2 * 2 * {"llama4_text": 16, "gpt_oss": 16, "gemma4_text": 8}.get(name, 0)
    assert report["kv_cache"]["16"]["bytes_per_request"] == 2 * (floats_in(cache) + states + short)
    assert report["parameters"] == sum(p.numel() for p in model.parameters() if p.ndim > 1)


@pytest.mark.parametrize(
    ("family", "verdict"),
    [(one, "agrees") for one in ("gemma4_text", "gpt_oss", "minimax_m2", "mistral3", "phi")]
    + [(one, "agrees in part") for one in ("ernie4_5", "gemma3n_text", "glm_moe_dsa")]
    + [("nemotron_h", "not known")],
)
def test_transformers_default_shapes_are_counted_rightly_or_not_at_all(tmp_path, family, verdict):
    AutoConfig.for_model(family).save_pretrained(tmp_path)
    assert compare(tmp_path)[0] == verdict


def test_deepseek_v3_has_its_published_size_and_latent_cache(tmp_path):
    report = inspect(AutoConfig.for_model("deepseek_v3"), tmp_path)
    assert report["parameters"] == pytest.approx(671e9, rel=0.002)
    assert report["kv_cache"]["16"]["bytes_per_token"] == 61 * (512 + 64) * 2
    assert report["rotary_pairs"] == 32


def test_olmo3_7b_as_it_is_published(tmp_path):
    yarn = OLMO3_YARN["rope_scaling"] | {"original_max_position_embeddings": 8192}
    config = {
        "model_type": "olmo3",
        "vocab_size": 100278,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 65536,
        "sliding_window": 4096,
        "layer_types": OLMO3_YARN["layer_types"] * 8,
        "rope_theta": 500000,
        "rope_scaling": yarn,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tmp_path))
    report = ropesearch("inspect", "--model", tmp_path)
    assert report["parameters"] == sum(p.numel() for p in model.parameters() if p.ndim > 1)
    assert (report["full_layers"], report["sliding_layers"]) == (8, 24)
    assert report["original_length"] == 65536
    rotary = type(model.model.rotary_emb)(model.config)
    wavelengths = 2 * torch.pi / rotary.full_attention_inv_freq
    assert report["wavelengths"] == pytest.approx(wavelengths.tolist(), rel=1e-5)
    for engine in ("transformers", "transformers4", "vllm", "sglang", "llama.cpp", "mlx"):
        checked = ropesearch("check", "--model", tmp_path, "--engine", engine)
        assert (checked["known"], checked["warnings"]) == (True, [])


def test_llama3_8b_at_128k(tmp_path):
    config = AutoConfig.for_model("llama", **LLAMA3_8B)
    report = inspect(config, tmp_path, "--target-length", "128k", "--memory", "40G")
    assert report["critical_pair"] == 35  # As in the LongRoPE2 paper.
    assert report["wavelengths"][0] == pytest.approx(2 * torch.pi)
    assert report["prefill_flops"] == pytest.approx(6.33e15, rel=0.005)
    cache = report["kv_cache"]["16"]
    assert cache["bytes_per_request"] == 16 * 2**30
    assert cache["longest_input"] == (40 * 2**30 - 2 * report["parameters"]) // 2**17
    assert report["closed_forms"]["linear"]["factors"] == [16] * 64
    auto, verdict = (report["search_cost"][name] for name in ("auto", "verdict"))
    assert 90 < auto["passes"] + verdict["passes"] <= 100
    assert auto["hours"] == pytest.approx(auto["passes"] * 6.47e15 / 600e12 / 3600, rel=0.03)
