"""`check` finds each fault for the engines that have it, and passes clean folders."""

import json
import math
import shutil
import subprocess

import pytest
from runs import MODEL, PROGRAM, read, run

ENGINES = {"transformers", "transformers4", "vllm", "sglang", "llama.cpp", "mlx", "tensorrt-llm"}
L0 = "original_max_position_embeddings"
PLAIN = {
    "model_type": "llama",
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "head_dim": 16,
    "max_position_embeddings": 131072,
    "rope_theta": 5e5,
}
LISTS = {"short_factor": [1] * 8, "long_factor": [4] * 8}
LONGROPE = {"type": "longrope", L0: 4096, **LISTS}
YARN = {"type": "yarn", "rope_type": "yarn", "factor": 4.0, L0: 32768}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, L0: 8192}
DYNAMIC = {"type": "dynamic", "factor": 4.0}
SECTIONS = {"mrope_section": [2, 3, 3]}
VOCABULARY = {"vocab_size_per_layer_input": 100}
MLA = {"kv_lora_rank": 8, "qk_nope_head_dim": 8, "qk_rope_head_dim": 16, "v_head_dim": 8}


def check(folder, engine="transformers"):
    command = [PROGRAM, "check", "--model", folder, "--engine", engine]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["faults"])
    text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert all(finding in text for finding in report["faults"] + report["warnings"])
    return report


def folder_with(tmp_path, changes):
    config = {key: value for key, value in (PLAIN | changes).items() if value is not None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def longrope(**changes):
    return {L0: 4096, "rope_scaling": LONGROPE | changes}


def engines_that_say(folder, kind, words):
    return {engine for engine in ENGINES if words in " ".join(check(folder, engine)[kind])}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rope_scaling": None},
        {"rope_scaling": LLAMA3},
        {"rope_scaling": YARN},
        {"rope_scaling": {"type": "linear", "factor": 2.0}},
        {"model_type": "qwen2", "sliding_window": 4, "use_sliding_window": False},
        {"model_type": "gpt_neox", "rope_theta": None, "rotary_emb_base": 1e4, "rotary_pct": 0.25},
        {"model_type": "gemma3", "text_config": PLAIN | {"model_type": "gemma3_text"}},
        {
            "model_type": "llava",
            "text_config": PLAIN | {"rope_scaling": YARN},
            "rope_scaling": YARN,
        },
        {"rope_scaling": YARN, "max_sequence_length": 131072},
        {"model_type": "qwen3", "rope_scaling": YARN},
        {
            "model_type": "deepseek_v3",
            **MLA,
            "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
        },
    ],
)
def test_a_clean_config_passes_everywhere(tmp_path, changes):
    for engine in ENGINES:
        report = check(folder_with(tmp_path, changes), engine)
        assert report["faults"] + report["warnings"] == []


MSCALES = {"short_mscale": 1.05, "long_mscale": 1.05}
NO_KEY = {"mlx", "tensorrt-llm"}
FAULTS = {
    "dropped by the converter": (longrope(), "drops it", {"llama.cpp"}),
    "wrong list length": (longrope(long_factor=[4] * 4), "4 factors, but the model has 8", ENGINES),
    "partial rotary": (longrope() | {"partial_rotary_factor": 0.75}, "model has 6", ENGINES),
    "attention_factor alone": (
        longrope(attention_factor=1.05),
        "attention factor 1.19",
        NO_KEY | {"sglang"},
    ),
    "attention_factor alone, in vllm's own model": (
        longrope(attention_factor=1.05) | {"model_type": "mistral"},
        "attention factor 1.19",
        NO_KEY | {"vllm", "sglang"},
    ),
    "mscales alone": (
        longrope(**MSCALES),
        "attention factor 1.19",
        NO_KEY | {"transformers", "transformers4", "vllm"},
    ),
    "two attention factors": (longrope(attention_factor=1.1, **MSCALES), "conflict", ENGINES),
    "inner length only": ({"rope_scaling": LONGROPE}, "original length 131072", {"transformers4"}),
    "top length only": (
        {"model_type": "qwen3", L0: 4096, "rope_scaling": {"type": "longrope", **LISTS}},
        "original length 131072",
        {"sglang", "mlx"},
    ),
    "no original length": (
        {"rope_scaling": {"type": "longrope", **LISTS}},
        "original length 1024",
        {"tensorrt-llm"},
    ),
    "gemma 3's length": (
        {"model_type": "gemma3_text", L0: 4096, "rope_scaling": {"rope_type": "longrope", **LISTS}},
        "original length 131072",
        {"transformers", "vllm", "mlx"},
    ),
    "two original lengths": (longrope() | {L0: 8192}, "conflict", ENGINES),
    "two types": ({"rope_scaling": YARN | {"rope_type": "linear"}}, "conflict", ENGINES),
    "two dicts": ({"rope_scaling": YARN, "rope_parameters": LLAMA3}, "both present", ENGINES),
    "theta only inside": (
        {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}},
        "the base 10000",
        {"transformers4", "mlx"},
    ),
    "start tokens": (longrope(start_tokens=4), "start_tokens", ENGINES),
    "unknown type": ({"rope_scaling": {"type": "yarm", "factor": 2}}, "unknown type", ENGINES),
    "phi-3's keys": (longrope() | {"model_type": "phi3"}, "exactly", {"transformers4"}),
    "a value of the wrong type": ({"rope_scaling": YARN | {"factor": "4"}}, "a number", ENGINES),
    "a factor of zero": (longrope(long_factor=[0] * 8), "numbers above 0", ENGINES),
    "gpt-neox's two bases": ({"model_type": "gpt_neox"}, "make them equal", ENGINES),
    "a family's scaling is not read": (
        {"model_type": "gemma2", "rope_scaling": YARN},
        "the type default",
        {"sglang", "mlx"},
    ),
    "deepseek's vector": (
        longrope() | {"model_type": "deepseek_v3", **MLA},
        "no factor vector",
        {"mlx", "tensorrt-llm"},
    ),
    "deepseek's vector is run as yarn": (
        longrope(factor=32.0) | {"model_type": "deepseek_v3", **MLA},
        "the type yarn",
        {"vllm", "sglang"},
    ),
    "deepseek's softmax factor": (
        {
            "model_type": "deepseek_v3",
            **MLA,
            "rope_scaling": YARN | {"attention_factor": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0},
        },
        "the softmax factor 1,",
        {"vllm"},
    ),
    "deepseek's two mscales differ": (
        {"model_type": "deepseek_v3", **MLA}
        | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
        "the attention factor 1,",
        {"llama.cpp"},
    ),
    "qwen's vector does not load": (
        longrope() | {"model_type": "qwen2"},
        "has no type longrope",
        {"tensorrt-llm"},
    ),
    "gemma 3's long list": (
        longrope(rope_type="longrope") | {"model_type": "gemma3_text"},
        "never takes the long factors",
        {"sglang"},
    ),
    "qwen's vector": (longrope() | {"model_type": "qwen2"}, "the type default", {"llama.cpp"}),
    "mixtral's head width": (
        {"model_type": "mixtral", "head_dim": None, "rope_scaling": YARN},
        "head_dim",
        {"transformers", "transformers4"},
    ),
    "yarn's attention_factor": (
        {"rope_scaling": YARN | {"attention_factor": 1.0}},
        "attention factor 1.13",
        NO_KEY | {"sglang", "llama.cpp"},
    ),
    "yarn's attn_factor": (
        {"rope_scaling": YARN | {"attn_factor": 0.9}},
        "attention factor 1.13",
        ENGINES - {"sglang"},
    ),
    "yarn's truncate": (
        {"rope_scaling": YARN | {"truncate": False}},
        "band without truncate",
        {"llama.cpp", "mlx", "tensorrt-llm"},
    ),
    "yarn's truncate under latent attention": (
        {"model_type": "deepseek_v3", **MLA, "rope_scaling": YARN | {"truncate": False}},
        "band without truncate",
        {"llama.cpp", "mlx", "tensorrt-llm", "vllm", "sglang"},
    ),
    "yarn's truncate by layer type": (
        {"model_type": "gemma3_text", "rope_scaling": YARN | {"truncate": False}},
        "band without truncate",
        {"llama.cpp", "mlx", "tensorrt-llm", "transformers"},
    ),
    "yarn's mscale alone": (
        {"rope_scaling": YARN | {"mscale": 2.0}},
        "the attention factor 1.277",
        {"mlx", "tensorrt-llm"},
    ),
    "yarn's betas": ({"rope_scaling": YARN | {"beta_fast": 4}}, "beta_fast", {"llama.cpp"}),
    "a length with a point": (
        {"max_position_embeddings": 1024.0},
        "written 1024, with no point",
        {"transformers", "vllm", "sglang"},
    ),
    "a default base of its own": (
        {"model_type": "qwen2", "rope_theta": None},
        "the base 1000000, where the config says 10000",
        {"mlx"},
    ),
    "a default original length of its own": (
        {"rope_scaling": {"type": "yarn", "factor": 4.0}},
        "where the config says 131072",
        {"mlx", "tensorrt-llm"},
    ),
    "yarn short of the length": (
        {"model_type": "qwen3", "rope_scaling": YARN | {"factor": 2.0}},
        "table for 65536",
        {"vllm"},
    ),
    "dynamic that never scales": (
        {"model_type": "qwen3", "rope_scaling": DYNAMIC},
        "does not scale",
        {"vllm"},
    ),
    "dynamic with the length raised": ({"rope_scaling": DYNAMIC | {L0: 32768}}, "back to", ENGINES),
    "backwards": ({"rope_scaling": {"type": "linear", "factor": 0.25}}, "use 4", ENGINES),
    "backwards lists": (longrope(long_factor=[0.25] * 8), "shortens the window", ENGINES),
    "no type": ({"rope_scaling": {"factor": 4.0}}, "no rope_type", ENGINES),
    "beside text_config": (
        {"model_type": "llava", "text_config": PLAIN, "rope_scaling": YARN},
        "move it into text_config",
        ENGINES,
    ),
    "dual chunks": (
        {
            "model_type": "qwen2",
            "dual_chunk_attention_config": {"chunk_size": 4096, "local_size": 64, L0: 4096},
        },
        "serve at most 4096",
        ENGINES,
    ),
    "multimodal sections": (
        longrope(**SECTIONS) | {"model_type": "qwen2_5_vl"},
        "ignores mrope_section",
        {"vllm", "sglang"},
    ),
    "an older length key": (
        {"rope_scaling": YARN, "max_sequence_length": 32768},
        "takes its length from max_sequence_length",
        {"vllm", "sglang"},
    ),
    "a length key of vllm alone": ({"rope_scaling": YARN, "seq_len": 32768}, "seq_len", {"vllm"}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_for_the_engines_that_have_it(tmp_path, name):
    changes, words, expected = FAULTS[name]
    assert engines_that_say(folder_with(tmp_path, changes), "faults", words) == expected


@pytest.mark.parametrize(
    ("changes", "words", "expected"),
    [
        ({"model_type": "mistral", "sliding_window": 4096}, "every layer slides", ENGINES),
        ({"rope_scaling": YARN | {L0: 131072}}, "still the original", ENGINES),
        (longrope(), "cached generation", {"transformers"}),
        (longrope(), "prefilled in chunks", {"sglang"}),
        ({"rope_scaling": DYNAMIC}, "scales short inputs too", {"sglang"}),
        ({"rope_scaling": DYNAMIC}, "if it was raised", ENGINES),
        ({"max_sequence_length": 2048}, "takes its length from", {"vllm", "sglang"}),
        (
            {"rope_scaling": {"type": "linear", "factor": 4.0, L0: 32768}},
            "accepts 524288 tokens unless",
            {"vllm", "tensorrt-llm"},
        ),
    ],
)
def test_warnings(tmp_path, changes, words, expected):
    assert engines_that_say(folder_with(tmp_path, changes), "warnings", words) == expected


@pytest.mark.parametrize(
    ("changes", "unknown"),
    [
        ({"model_type": "a_new_family"}, ENGINES),
        ({"model_type": "a_new_family", "rope_scaling": YARN}, ENGINES),
        ({"model_type": "granite", "rope_scaling": YARN}, {"tensorrt-llm"}),
        ({"model_type": "smollm3", "rope_scaling": YARN}, {"tensorrt-llm"}),
        ({"rope_scaling": YARN}, set()),
    ],
)
def test_it_says_where_it_does_not_know_the_engine_for_a_family(tmp_path, changes, unknown):
    folder = folder_with(tmp_path, changes)
    for engine in ENGINES:
        report = check(folder, engine)
        assert report["known"] == (engine not in unknown)
        assert ("not known" in " ".join(report["warnings"])) == (engine in unknown)
        text = run([PROGRAM, "check", "--model", folder, "--engine", engine]).stdout
        assert ("No fault found" in text) == (engine not in unknown)


@pytest.mark.parametrize(
    ("family", "engine", "refusal"),
    [
        ("granite", "vllm", None),
        ("granite", "tensorrt-llm", "not known whether tensorrt-llm runs a scaling for granite"),
        ("olmo2", "tensorrt-llm", "choose one of transformers, "),
        ("a_new_family", "transformers", "not known whether transformers runs a scaling"),
        ("gemma4_text", "sglang", "sglang reads no scaling for gemma4_text"),
    ],
)
def test_an_export_needs_an_engine_that_is_known_to_run_it(tmp_path, family, engine, refusal):
    source = ("yarn:4", "--model", folder_with(tmp_path, {"model_type": family} | VOCABULARY))
    out = tmp_path / "out"
    command = [PROGRAM, "export", *source, "--engine", engine, "--out", out]
    assert (refusal or "Wrote") in run(command, 2 if refusal else 0).stderr
    assert out.exists() == (refusal is None)


@pytest.mark.parametrize(
    "changes",
    [
        {"rope_scaling": {"type": "mrope", **SECTIONS}},
        {"rope_scaling": {"type": "mrope", "rope_type": "default", **SECTIONS}},
        {"rope_scaling": YARN | SECTIONS},
        {"rope_scaling": {"rope_type": "a_new_type"}},
        {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}},
        longrope(**MSCALES),
        {"intermediate_size": None, "num_experts": 4, "moe_intermediate_size": 8},
    ],
)
def test_rules_of_other_families_give_an_unknown_one_no_fault(tmp_path, changes):
    folder = folder_with(tmp_path, changes | {"model_type": "a_new_family"})
    for engine in ENGINES:
        report = check(folder, engine)
        assert (report["known"], report["faults"]) == (False, [])


def test_those_rules_are_a_warning_there(tmp_path):
    folder = folder_with(tmp_path, longrope(**MSCALES) | {"model_type": "a_new_family"})
    assert "as for other families, transformers will use" in " ".join(check(folder)["warnings"])


def test_a_type_that_we_have_no_formula_for_is_not_known(tmp_path):
    folder = folder_with(tmp_path, {"rope_scaling": {"rope_type": "ntk", "factor": 2.0}})
    report = check(folder, "vllm")
    assert (report["known"], report["faults"], "long" in report) == (False, [], False)
    assert "has no type ntk" in " ".join(check(folder)["faults"])


def test_gemma_3_is_served_at_the_length_that_it_states(tmp_path):
    linear = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    text = PLAIN | linear | {"model_type": "gemma3_text"}
    for engine in ("vllm", "sglang", "tensorrt-llm"):
        gemma = folder_with(tmp_path, {"model_type": "gemma3", "text_config": text})
        assert check(gemma, engine)["serve"].endswith(" 131072")
        assert check(folder_with(tmp_path, linear), engine)["serve"].endswith(" 1048576")


def test_a_baseline_shows_that_dynamic_ntks_length_was_raised(tmp_path):
    (tmp_path / "old").mkdir()
    baseline = folder_with(tmp_path / "old", {"max_position_embeddings": 32768})
    command = [PROGRAM, "check", "--model", tmp_path, "--baseline", baseline, "--engine", "vllm"]
    folder_with(tmp_path, {"rope_scaling": DYNAMIC})
    assert "set it back to 32768" in run(command, 1).stdout
    folder_with(tmp_path, {"rope_scaling": DYNAMIC, "max_position_embeddings": 32768})
    assert "No fault found" in run(command).stdout


def test_what_each_engine_uses_for_short_inputs(tmp_path):
    folder = folder_with(tmp_path, longrope(note="x"))
    ours, vllm = check(folder), check(folder, "vllm")
    assert (ours["short"]["factors"], ours["long"]["factors"]) == ([1] * 8, [4] * 8)
    assert vllm["short"]["factors"] == [4] * 8
    assert ours["short"]["attention_factor"] == pytest.approx(math.sqrt(1 + 5 / 12))
    assert vllm["serve"].endswith("--max-model-len 131072")
    assert vllm["ignored_keys"] == ["note"]


def test_yarn_with_equal_mscales_has_no_attention_factor(tmp_path):
    scaling = YARN | {"factor": 16.0, "mscale": 1.0, "mscale_all_dim": 1.0}
    long = check(folder_with(tmp_path, {"rope_scaling": scaling}))["long"]
    assert (long["attention_factor"], long["factors"][-1]) == (1, 16)


def edit(name, **changes):
    def change(folder):
        path = folder / name
        path.write_text(json.dumps((read(path) if path.exists() else {}) | changes))

    return change


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (edit("config.json", vocab_size=1000), "faults", "ids up to 1023"),
        (edit("config.json", tie_word_embeddings=False), "faults", "lm_head"),
        (edit("tokenizer.json", truncation={"max_length": 8}), "warnings", "truncation"),
        (edit("tokenizer.json", added_tokens=[1]), "faults", "malformed"),
        (edit("tokenizer_config.json", model_max_length=100), "warnings", "model_max_length 100"),
        (edit("tokenizer_config.json", chat_template="<|im_start|>"), "warnings", "<|im_start|>"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "faults", "cut short"),
    ],
)
def test_the_other_files(tmp_path, change, kind, words):
    folder = shutil.copytree(MODEL, tmp_path / "a model")
    edit("tokenizer_config.json", model_max_length=1e30, chat_template="<|endoftext|>")(folder)
    clean = check(folder)
    assert clean["faults"] + clean["warnings"] == []
    change(folder)
    assert words in " ".join(check(folder)[kind])
