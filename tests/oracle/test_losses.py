"""Per-token losses against transformers in fp32."""

import json

import pytest
import reference
import torch
from models import SHAPE, WINDOW, edit_json, make_model, random_ids
from reference import TOLERANCE, largest_gap, load, our_losses, read_json, token_losses
from safetensors.torch import load_file, save_file

NAMES = list(reference.scalings(SHAPE))
# Around the switch between short and long factors, and around blocks of 64 rows.
SEQUENCES = [random_ids(length) for length in (2, WINDOW, WINDOW + 1, WINDOW + 2, 250)]


def check(model, config, *options, sequences=SEQUENCES, prepare=lambda loaded: loaded):
    """Compares every token's loss, and returns ours for the last sequence."""
    tokens = reference.write_tokens(model / "tokens.jsonl", sequences)
    ours = our_losses(model, tokens, *options)
    for ids, losses in zip(sequences, ours, strict=True):
        assert largest_gap(losses, token_losses(prepare(load(model, config)), ids)) < TOLERANCE
    return ours[-1]


def config_of(model):
    return read_json(model / "config.json")


def case_of(model, name):
    return reference.scalings(config_of(model))[name]


def test_the_model_tells_all_scalings_apart(model):
    cases = reference.scalings(config_of(model)).values()
    losses = [token_losses(load(model, case.config), SEQUENCES[-1]) for case in cases]
    for index, one in enumerate(losses):
        assert all(largest_gap(one, other) > 20 * TOLERANCE for other in losses[:index])


@pytest.mark.parametrize("name", NAMES)
def test_scaling_given_as_an_option(model, name):
    case = case_of(model, name)
    check(model, case.config, "--scaling", case.option(model))


@pytest.mark.parametrize("layout", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize("name", NAMES)
def test_scaling_that_the_model_ships_with(model, name, layout):
    config = case_of(model, name).config
    if layout == "rope_parameters":
        inner = config.pop("rope_scaling", {"rope_type": "default"})
        config[layout] = inner | {"rope_theta": config.pop("rope_theta")}
    (model / "config.json").write_text(json.dumps(config))
    check(model, config)


@pytest.mark.parametrize("name", ["linear", "yarn", "llama3", "longrope"])
def test_a_bare_rope_scaling_replaces_the_shipped_one(model, name):
    config = case_of(model, name).config
    (model / "config.json").write_text(json.dumps(case_of(model, "dynamic").config))
    (model / "rope_scaling.json").write_text(json.dumps(config["rope_scaling"]))
    check(model, config, "--scaling", model)


def test_start_tokens_are_rotated_unscaled_but_keep_the_attention_factor(model):
    """transformers has no start tokens, so its two tables are spliced."""
    config = case_of(model, "yarn").config
    unscaled = load(model, config_of(model)).model.rotary_emb

    def splice(rotary, arguments, keywords, tables):
        for table, plain in zip(tables, unscaled(*arguments, **keywords), strict=True):
            table[:, :70] = plain[:, :70] * rotary.attention_scaling

    def prepare(loaded):
        loaded.model.rotary_emb.register_forward_hook(splice, with_kwargs=True)
        return loaded

    (model / "start.json").write_text(json.dumps(config["rope_scaling"] | {"start_tokens": 70}))
    check(model, config, "--scaling", model / "start.json", prepare=prepare)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_sharded_weights(tmp_path, dtype):
    model = make_model(tmp_path, dtype, shard_size="30KB")
    assert len(list(model.glob("*.safetensors"))) > 2
    check(model, config_of(model))


@pytest.mark.parametrize(
    "changes",
    [
        {"attention_bias": True, "mlp_bias": True},
        {"tie_word_embeddings": True},
        {"num_key_value_heads": 1, "head_dim": 6},
        {"num_key_value_heads": 4, "head_dim": 128},
        {"hidden_size": 700, "intermediate_size": 1500, "vocab_size": 3500},
    ],
    ids=["biases", "tied", "one-kv-head", "wide-heads", "several-tiles"],
)
def test_other_shapes(tmp_path, changes):
    model = make_model(tmp_path, torch.bfloat16, **changes)
    config = config_of(model)
    check(model, config, sequences=[random_ids(300, config["vocab_size"])])


def test_attention_so_sharp_that_weights_overflow_between_blocks(model):
    """Scores differ by more than 2^24, at which the CPU weighs a block of keys again."""
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.1.self_attn.q_proj.weight"] *= 25
    save_file(tensors, model / "sharp")
    (model / "sharp").rename(model / "model.safetensors")
    ids = SEQUENCES[-1]
    whole = check(model, config_of(model), sequences=[ids])
    assert torch.equal(check(model, config_of(model), sequences=[ids[:140]]), whole[:139])


def test_options_in_an_ini_file_may_be_quoted(model):
    (model / "run.ini").write_text("scaling = \"linear:4\"\nthreads = '1'\n")
    check(model, case_of(model, "linear").config, "--config", model / "run.ini")


def test_a_tied_tensor_may_be_stored_as_the_head(tmp_path):
    model = make_model(tmp_path, tie_word_embeddings=True)
    ours = check(model, config_of(model))
    tensors = load_file(model / "model.safetensors")
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    save_file(tensors, model / "renamed")
    (model / "renamed").rename(model / "model.safetensors")
    assert torch.equal(our_losses(model, model / "tokens.jsonl")[-1], ours)


def test_a_stored_head_that_differs_is_not_tied(model):
    edit_json(model / "config.json", tie_word_embeddings=True)
    check(model, config_of(model))


def test_the_top_level_original_length_wins_over_the_inner_one(model):
    (model / "config.json").write_text(json.dumps(case_of(model, "longrope").config))
    edit_json(model / "config.json", original_max_position_embeddings=WINDOW + 1)
    check(model, config_of(model))


def test_losses_over_several_chunks_are_the_same_bits_on_any_thread_count(model):
    one = check(model, config_of(model), "--threads", 1, sequences=[random_ids(2500)])
    for threads in (2, 5):
        assert torch.equal(our_losses(model, model / "tokens.jsonl", "--threads", threads)[0], one)


def test_the_loss_is_the_mean_over_all_tokens(model):
    tokens = reference.write_tokens(model / "tokens.jsonl", SEQUENCES)
    ours = reference.ropesearch("score", "--model", model, "--tokens", tokens, "--device", "cpu")
    theirs = torch.cat([token_losses(load(model, config_of(model)), ids) for ids in SEQUENCES])
    assert ours["loss"] == pytest.approx(float(theirs.mean()), abs=1e-5)
    assert ours["perplexity"] == pytest.approx(float(theirs.mean().exp()), rel=1e-4)
