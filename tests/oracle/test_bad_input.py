"""Bad input to `score` and `tokenize` exits 2, prints no result and names the cause."""

import json
import subprocess

import pytest
import torch
from models import VOCABULARY, edit_json, make_model, random_ids
from reference import PROGRAM, write_tokens
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models


def failure(*arguments, code=2):
    done = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    return done.stderr.rpartition("ropesearch: ")[2]


def score_failure(model, *options, code=2):
    tokens = model / "tokens.jsonl"
    if not tokens.exists():
        write_tokens(tokens, [random_ids(100)])
    score = ("score", "--device", "cpu", "--model", model, "--tokens", tokens)
    return failure(*score, *options, code=code)


@pytest.fixture
def tokenizer(model):
    Tokenizer(models.BPE({"a": 0, "b": 1}, [])).save(str(model / "tokenizer.json"))
    return model


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda shard: shard.unlink(), "missing"),
        (lambda shard: shard.write_bytes(shard.read_bytes()[:-1]), "cut short"),
        (lambda shard: shard.write_bytes(shard.read_bytes()[:20]), "cut short"),
        (lambda shard: shard.write_bytes(b""), "cut short"),
        (lambda shard: shard.write_text("version https://git-lfs.github.com/spec/v1\n"), "LFS"),
        (lambda shard: shard.write_text("<!DOCTYPE html>"), "not safetensors"),
    ],
    ids=["missing", "cut-data", "cut-header", "empty", "lfs-pointer", "web-page"],
)
def test_a_damaged_shard(tmp_path, damage, cause):
    model = make_model(tmp_path, shard_size="60KB")
    shard = sorted(model.glob("*.safetensors"))[1]
    damage(shard)
    message = score_failure(model)
    assert shard.name in message
    assert cause in message.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mamba"}, 'unknown architecture: model_type is "mamba"'),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"hidden_act": "relu"}, 'hidden_act is "relu"'),
        ({"quantization": {"bits": 4}}, "quantised"),
        ({"sliding_window": 8}, '"sliding_window" is 8, which is not implemented for llama'),
        ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor" is 0.5'),
        ({"rotary_emb_base": 100}, '"rotary_emb_base" is 100'),
        ({"clip_qkv": 8}, '"clip_qkv" is 8'),
        ({"layer_types": ["full_attention", "linear_attention"]}, '"linear_attention"'),
        ({"layer_types": ["full_attention"]}, "each of the 2 layers"),
        ({"rope_parameters": {"alpha": 1000.0}}, '"alpha" is not implemented'),
        ({"dual_chunk_attention_config": {}}, '"dual_chunk_attention_config" is {}'),
        ({"model_type": "qwen2", "dual_chunk_attention_config": {}}, '"chunk_size" is missing'),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional"),
        ({"model_type": "gpt_neox", "rope_parameters": None, "rope_theta": 5}, "make them equal"),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "each of the 2 layers"),
        ({"model_type": "paligemma", "text_config": {"model_type": "gemma2"}}, '"paligemma"'),
        ({"num_hidden_layers": 10**9}, "past the limit of 4096"),
        ({"hidden_size": None}, '"hidden_size" is missing'),
        ({"hidden_size": "44"}, "expected a number"),
        ({"num_key_value_heads": 3}, "not a multiple"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2."),
        ({"intermediate_size": 78}, "config.json implies [78, 44]"),
        ({"rope_scaling": {"rope_type": "magic"}, "rope_theta": 1000}, 'unknown type "magic"'),
        ({"rope_scaling": {"type": "linear", "factor": 0}, "rope_theta": 1000}, "a number above 0"),
    ],
    ids=str,
)
def test_a_bad_config(model, changes, cause):
    edit_json(model / "config.json", **changes)
    assert cause in score_failure(model)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "tokens.jsonl: empty"),
        ('{"input_ids": [1, 2]}\n{"input_ids": [1,', "tokens.jsonl:2: bad JSON"),
        ('{"ids": [1, 2]}', '"input_ids" is missing'),
        ('{"input_ids": [1]}', "at least 2 tokens"),
        ('{"input_ids": [1, -1]}', "has -1"),
        (f'{{"input_ids": [1, {VOCABULARY}]}}', f"from 0 to {VOCABULARY - 1}"),
    ],
)
def test_a_bad_tokens_file(model, contents, cause):
    (model / "tokens.jsonl").write_text(contents)
    assert cause in score_failure(model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--scaling", "yarn"], "--scaling yarn: no such file or form"),
        (["--scaling", "linear:0.5"], "at least 1"),
        (["--scaling", "linear:nan"], "at least 1"),
        (["--max-memory", "1k"], "too little memory"),
        (["--threads", "0"], "--threads 0"),
        (["--dtype", "fp16"], "needs a GPU"),
        (["--length", "8"], "--length does not go with --tokens"),
        (["--colour"], "--colour"),
    ],
    ids=str,
)
def test_a_bad_option(model, options, cause):
    assert cause in score_failure(model, *options)


def test_a_factor_list_of_the_wrong_length(model):
    scaling = {"rope_type": "longrope", "short_factor": [1] * 8, "long_factor": [2] * 7}
    (model / "rope_scaling.json").write_text(json.dumps(scaling))
    assert "has 7 factors, but the model has 8" in score_failure(model, "--scaling", model)


def test_a_nan_in_the_weights_is_a_failure_and_not_a_result(model):
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.0.self_attn.k_proj.weight"][3, 5] = torch.nan
    save_file(tensors, model / "edited")
    (model / "edited").rename(model / "model.safetensors")
    assert "not a number" in score_failure(model, code=1)


def test_too_little_text(tokenizer):
    (tokenizer / "short.txt").write_text("ab" * 10)
    data = ("--data", tokenizer / "short.txt", "--length", "1k")
    assert "too little text" in failure("score", "--model", tokenizer, *data)


def test_tokenize_names_a_missing_file(model):
    assert "absent.txt: No such file" in failure("tokenize", model / "absent.txt", "--model", model)
    assert "no tokenizer.json" in failure("tokenize", model / "config.json", "--model", model)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_tokenize_refuses_other_encodings(tokenizer, encoding):
    (tokenizer / "text").write_text("café", encoding=encoding)
    assert "not UTF-8" in failure("tokenize", tokenizer / "text", "--model", tokenizer)
