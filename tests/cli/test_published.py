"""Configs in the shapes that models are published in: their lengths, refusals and unknowns."""

import json
import math

import pytest
from runs import MODEL, PROGRAM, TEXTS, command_line, edited_model, export, read, run, search

L0 = "original_max_position_embeddings"
PLAIN = {
    "model_type": "llama",
    "vocab_size": 100,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "rope_theta": 1e4,
}
LINEAR = {"type": "linear", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, L0: 32768}
QWEN3 = {"model_type": "qwen3", "max_position_embeddings": 40960}
NEW = {"model_type": "a_new_family"}
SECTIONS = {"mrope_section": [2, 3, 3]}
GEMMA4 = {
    "model_type": "gemma4_text",
    "global_head_dim": 32,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": 100,
    "rope_theta": None,
}
TEMPERATURE = YARN | {"llama_4_scaling_beta": 0.1, L0: 1024, "rope_theta": 1e4}
MINISTRAL3 = {"model_type": "ministral3", "rope_theta": None, "rope_parameters": TEMPERATURE}


@pytest.fixture
def folder_with(tmp_path):
    def write(changes, name="model"):
        config = {key: value for key, value in (PLAIN | changes).items() if value is not None}
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "config.json").write_text(json.dumps(config))
        return tmp_path / name

    return write


def ask(command, folder, code=0, **options):
    """What it prints as JSON, and as text."""
    words = command_line(command, model=folder, **options)
    return json.loads(run([*words, "--json"], code).stdout), run(words, code).stdout


def refusal(folder):
    return run(command_line("score", model=folder, data=TEXTS[0], length=64), 2).stderr


@pytest.mark.parametrize(
    ("changes", "length", "reason"),
    [
        (QWEN3, 32768, "Qwen3's pre-training"),
        (QWEN3 | {"model_type": "qwen3_moe"}, 32768, "Qwen3's pre-training"),
        (QWEN3 | {"rope_scaling": YARN}, 131072, "the shipped YaRN"),
        (QWEN3 | {"max_position_embeddings": 262144}, 262144, "max_position_embeddings"),
        (QWEN3 | {"model_type": "llama"}, 40960, "max_position_embeddings"),
        ({"rope_scaling": LINEAR, "max_sequence_length": 16384}, 16384, "linear scaling"),
        ({"rope_scaling": LINEAR, "max_sequence_length": 65536}, 16384, "linear scaling"),
        ({"rope_scaling": LINEAR, "max_sequence_length": 2048}, 4096, "max_position_embeddings"),
        ({"rope_scaling": LINEAR}, 4096, "max_position_embeddings"),
        ({"max_sequence_length": 16384}, 4096, "max_position_embeddings"),
    ],
)
def test_the_trained_length_is_given_with_its_reason(folder_with, changes, length, reason):
    report, text = ask("inspect", folder_with(changes))
    assert report["original_length"] == length
    assert reason in report["original_length_source"]
    assert f"original length {length} (from {report['original_length_source']})" in text
    assert ask("inspect", folder_with(changes), original_length=99)[0]["original_length"] == 99


def test_an_export_of_a_closed_form_starts_from_the_trained_length(folder_with, tmp_path):
    export("yarn:4", tmp_path / "out", model=folder_with(QWEN3))
    assert read(tmp_path / "out/config.json")["max_position_embeddings"] == 131072


def test_a_search_takes_the_trained_length_and_a_stored_run_keeps_its_own(tmp_path):
    rope = read(MODEL / "config.json")["rope_parameters"] | {"rope_type": "linear", "factor": 1.25}
    model = edited_model(tmp_path / "model", rope_parameters=rope, max_sequence_length=320)
    small = {"model": model, "objective": "ppl", "max_evals": 8, "holdout_samples": 1}
    assert "original length 320" in search(tmp_path / "new", dry_run=True, **small).stderr
    search(tmp_path / "run", original_length=256, **small)
    assert "original length 256 (from the settings" in search(tmp_path / "run", **small).stderr
    assert "another --original" in search(tmp_path / "run", 2, original_length=320, **small).stderr


@pytest.mark.parametrize(
    "changes",
    [
        # What Qwen3-Coder-480B has beyond the other Qwen3s.
        {"model_type": "qwen3_moe", "use_qk_norm": True, "qkv_bias": False}
        | {"shared_expert_intermediate_size": 0},
        {"model_type": "qwen2", "attention_bias": True},
        {"sliding_window": 128, "use_sliding_window": False},
        {"rope_scaling": {"type": "mrope", **SECTIONS}},
        {"model_type": "stablelm", "rotary_pct": 0.5},
    ],
)
def test_a_key_that_changes_no_result_is_no_obstacle(folder_with, changes):
    said = refusal(folder_with(changes))
    assert "config.json" not in said
    assert "safetensors" in said


def test_a_refusal_names_every_obstacle(folder_with):
    changes = {"clip_qkv": 8, "use_qk_norm": True, "hidden_act": "relu", "num_key_value_heads": 3}
    said = refusal(folder_with(changes | {"rope_scaling": {"type": "magic"}}))
    causes = ["clip_qkv", "use_qk_norm", "not a multiple", "relu", "magic"]
    causes += ["safetensors", "tokenizer.json"]
    lines = said.splitlines()[-len(causes) :]
    assert [cause for cause, line in zip(causes, lines, strict=True) if cause not in line] == []


@pytest.mark.parametrize("family", ["gemma3_text", "olmo3"])
def test_a_scaling_that_transformers_ignores_is_refused(folder_with, family):
    folder = folder_with({"model_type": family, "rope_scaling": LINEAR})
    assert 'add "rope_type": "linear"' in refusal(folder)
    assert 'add "rope_type"' in run([PROGRAM, "inspect", "--model", folder], 2).stderr


def test_pythons_infinity_is_read_and_written_back(tmp_path):
    limits = [-math.inf, math.inf]
    model = edited_model(tmp_path / "model", time_step_limit=limits)
    assert "Infinity" in (model / "config.json").read_text()
    scored = [ask("score", one, data=TEXTS[0], length=64, samples=1) for one in (model, MODEL)]
    assert scored[0][0]["loss"] == scored[1][0]["loss"]
    export("yarn:4", tmp_path / "out", model=model)
    assert read(tmp_path / "out/config.json")["time_step_limit"] == limits


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hybrid_override_pattern": "M*M-"}, "hybrid_override_pattern"),
        ({"layer_types": ["conv", "full_attention"] * 2}, "conv"),
        ({"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
        ({"use_cla": True, "cla_share_factor": 2}, "use_cla"),
        ({"kv_lora_rank": 8, "qk_rope_head_dim": 16, "qk_nope_head_dim": 8}, "kv_lora_rank"),
        ({"sliding_window": 8}, "which layers slide"),
        ({"num_key_value_heads": None}, "the family's default"),
    ],
)
def test_a_cache_that_is_not_certain_is_not_counted(folder_with, changes, cause):
    report, text = ask("inspect", folder_with(NEW | changes), target_length=8192)
    assert report["not_known"].keys() == {"parameters", "kv_cache"}
    assert cause in report["not_known"]["kv_cache"]
    assert all(why in text for why in report["not_known"].values())
    assert set(report["kv_cache"]["16"].values()) == {None}
    assert (report["estimated"], report["parameters"], report["full_layers"]) == (True, None, None)
    assert (report["rotary_pairs"], report["closed_forms"]["linear"]["factors"]) == (8, [2] * 8)


def test_the_usual_keys_give_an_unknown_family_its_cache(folder_with):
    sliding = {"layer_types": ["sliding_attention"] * 3 + ["full_attention"], "sliding_window": 8}
    report, _ = ask("inspect", folder_with(NEW | sliding | {"moe_top_k": 2, "use_cla": False}))
    assert report["not_known"].keys() == {"parameters"}
    assert report["kv_cache"]["16"]["bytes_per_request"] == (4096 + 3 * 8) * (2 * 2 * 16) * 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rope_scaling": {"type": "dynamic", "factor": 1.0, "alpha": 1000.0}}, "alpha"),
        ({"rotary_dim": 8}, "rotary_dim"),
        ({"mamba_num_heads": 8}, "mamba_num_heads"),
        ({"rope_theta": None}, "no base"),
    ],
)
def test_a_rotary_embedding_that_is_not_certain_is_not_given(folder_with, changes, cause):
    folder = folder_with(NEW | changes)
    report, text = ask("inspect", folder)
    assert cause in report["not_known"]["rotary"]
    assert (report["rotary_pairs"], report["wavelengths"]) == (None, None)
    assert "wavelength" not in text
    report, _ = ask("check", folder, engine="vllm")
    assert (report["known"], report["faults"], "ignored_keys" in report) == (False, [], False)
    assert cause in " ".join(report["warnings"])


@pytest.mark.parametrize(
    ("changes", "pairs"),
    [
        ({"model_type": "minimax_m2", "rotary_dim": 8}, 4),
        ({"model_type": "stablelm", "rotary_pct": 0.5}, 2),
        ({"model_type": "qwen3_vl_text", "rope_scaling": {"rope_type": "default", **SECTIONS}}, 8),
        (NEW | {"rope_scaling": YARN | SECTIONS}, 8),
    ],
)
def test_a_familys_own_keys_are_read_as_transformers_reads_them(folder_with, changes, pairs):
    folder = folder_with(changes)
    assert ask("inspect", folder)[0]["rotary_pairs"] == pairs
    report, _ = ask("check", folder, engine="transformers")
    assert (len(report["long"]["factors"]), report["ignored_keys"]) == (pairs, [])


def test_other_names_of_types_give_the_table(folder_with):
    def table(scaling):
        return ask("inspect", folder_with(NEW | {"rope_scaling": scaling}))[0]["wavelengths"]

    plain = [2 * math.pi * 1e4 ** (pair / 8) for pair in range(8)]
    assert table({"type": "mrope", **SECTIONS}) == pytest.approx(plain)
    assert table(YARN | {"rope_type": "deepseek_yarn"}) == table(YARN) != pytest.approx(plain)
    slowed = table({"rope_type": "proportional", "partial_rotary_factor": 0.25, "factor": 2.0})
    assert (slowed[:2], slowed[2:]) == (pytest.approx([2 * one for one in plain[:2]]), [None] * 6)


def test_layers_without_rope_or_a_cache_of_their_own_and_still_pairs_are_shown(folder_with):
    report, text = ask("inspect", folder_with(GEMMA4), target_length=8192)
    assert [report[f"{kind}_layers"] for kind in ("full", "sliding", "borrowing")] == [1, 1, 2]
    assert report["cached_values"] == {"full": 2 * 2 * 32, "sliding": 2 * 2 * 16}
    assert (report["rotary_pairs"], report["still_pairs"], report["turns"][4]) == (16, 12, 0)
    assert "2 that borrow" in text
    assert "4 to 15 stand still" in text
    smollm3 = folder_with({"model_type": "smollm3", "no_rope_layers": [1, 0, 1, 1]})
    assert ask("inspect", smollm3)[0]["layers_without_rope"] == 1


@pytest.mark.parametrize("engine", ["transformers", "vllm", "sglang", "llama.cpp", "mlx"])
def test_pairs_that_stand_still_are_no_fault(folder_with, engine):
    report, text = ask("check", folder_with(GEMMA4), engine=engine)
    assert (report["known"], report["warnings"]) == (True, [])
    assert "12 more pairs stand still" in text


def test_an_export_keeps_them_still_and_a_baseline_shows_if_they_turn(folder_with, tmp_path):
    model = folder_with(GEMMA4)
    export("ntk:4", tmp_path / "out", model=model)
    report, _ = ask("check", tmp_path / "out", engine="transformers", baseline=model)
    assert min(report["long"]["factors"][4:]) > 1e19
    turning = {"rope_parameters": {"full_attention": YARN | {"rope_theta": 1e6}}}
    edited = folder_with(GEMMA4 | turning, "edited")
    assert "12 pairs turn" in ask("check", edited, 1, engine="transformers", baseline=model)[1]


def test_an_export_for_mlx_has_the_one_dict_that_it_reads(folder_with, tmp_path):
    plain = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    text = PLAIN | {"model_type": "qwen3_5_text", "rope_parameters": plain}
    model = folder_with({"model_type": "qwen3_5", "text_config": text})
    export("yarn:4", tmp_path / "out", model=model, engine="mlx")
    written = read(tmp_path / "out/config.json")["text_config"]
    assert written["rope_parameters"].items() >= (plain | {"rope_type": "yarn"}).items()
    assert "rope_scaling" not in written


def test_vllm_takes_only_one_factor_for_layers_that_borrow_keys(folder_with, tmp_path):
    options = {"model": folder_with(GEMMA4), "engine": "vllm"}
    assert "borrow keys" in export("yarn:4", tmp_path / "no", 2, **options).stderr
    export("linear:4", tmp_path / "out", **options)
    written = read(tmp_path / "out/config.json")["rope_parameters"]["full_attention"]
    expected = {"rope_type": "proportional", "factor": 4, "partial_rotary_factor": 0.25}
    assert written.items() >= expected.items()


@pytest.mark.parametrize(("engine", "fault"), [("vllm", "ignores llama_4"), ("sglang", "16384")])
def test_an_export_puts_the_temperature_where_the_engine_reads_it(
    folder_with, tmp_path, engine, fault
):
    model = folder_with(MINISTRAL3)
    assert fault in ask("check", model, 1, engine=engine)[1]
    export("yarn:4", tmp_path / "out", model=model, engine=engine)
    assert ask("check", tmp_path / "out", engine=engine)[0]["length"] == 16384
    written = read(tmp_path / "out/config.json")
    assert written["rope_scaling"]["llama_4_scaling_beta"] == 0.1
    assert written["rope_scaling"][L0] == written[L0] == 1024
    assert written.get("llama_4_scaling") == ({"beta": 0.1, L0: 1024} if engine == "vllm" else None)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_an_export_keeps_the_sections_in_the_type_that_honours_them(folder_with, tmp_path, engine):
    scaling = {"rope_type": "default", "mrope_interleaved": True, **SECTIONS}
    options = {"model": folder_with({"model_type": "qwen3_vl_text", "rope_scaling": scaling})}
    export("yarn:4", tmp_path / "out", engine=engine, **options)
    written = read(tmp_path / "out/config.json")["rope_scaling"]
    assert written.items() >= (scaling | {"rope_type": "yarn"}).items()
    assert "only YaRN" in export("ntk:4", tmp_path / "no", 2, engine=engine, **options).stderr
