"""Under the adapter, a sequence has the same loss in any batch as it has alone."""

import copy
import dataclasses
import json
import pickle

import pytest
import torch
from families import FAMILIES, WRAPPERS, load_family, make_family
from models import WINDOW, make_model, random_ids
from peft import LoraConfig, get_peft_model
from reference import our_losses, token_losses, write_tokens
from ropesearch import apply
from ropesearch.adapter import decoder_of
from training import (
    GAP,
    SEQUENCES,
    WINNER,
    alone,
    applied,
    batch_losses,
    gap,
    lay_out,
    longrope,
    stock,
    stock_losses,
)
from transformers import DataCollatorWithFlattening, DynamicCache

pytestmark = pytest.mark.filterwarnings("ignore:a saved checkpoint", "ignore:a PEFT checkpoint")


def padded(left=False, positions=None, per_row=1):
    rows = [SEQUENCES[at : at + per_row] for at in range(0, len(SEQUENCES), per_row)]
    ids, mask, own, spans = lay_out(rows, left)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if positions:
        inputs["position_ids"] = {
            "own": own,
            "range": torch.arange(ids.shape[1])[None],
            "ones in padding": own.masked_fill(mask == 0, 1),
        }[positions]
    return inputs, spans


def packed_without_mask():
    inputs, spans = padded(positions="own", per_row=2)
    del inputs["attention_mask"]
    return inputs, spans


def with_4d_mask(per_row, additive):
    inputs, spans = padded(left=True, per_row=per_row)
    rows, width = inputs["input_ids"].shape
    sees = torch.zeros(rows, 1, width, width, dtype=torch.bool)
    for row, span in spans:
        sees[row, 0, span, span] = True
    sees = sees.tril()
    mask = torch.where(sees, 0, torch.finfo(torch.float32).min) if additive else sees
    return inputs | {"attention_mask": mask}, spans


def flattened(**options):
    inputs = DataCollatorWithFlattening(**options)([{"input_ids": ids} for ids in SEQUENCES])
    return inputs, lay_out([SEQUENCES])[3]


BATCHES = {
    "right": padded(),
    "right, own positions": padded(positions="own"),
    "right, a range": padded(positions="range"),
    "left": padded(left=True),
    "left, own positions": padded(left=True, positions="ones in padding"),
    "left, a range": padded(left=True, positions="range"),
    "left, 4D mask": with_4d_mask(per_row=1, additive=True),
    "packed": packed_without_mask(),
    "packed, right": padded(positions="own", per_row=2),
    "packed, left": padded(left=True, positions="ones in padding", per_row=2),
    "packed, 4D mask": with_4d_mask(per_row=2, additive=False),
    "flattened": flattened(),
    "flattened, by lengths": flattened(return_position_ids=False, return_flash_attn_kwargs=True),
    "flattened, by index": flattened(return_position_ids=False, return_seq_idx=True),
}


@pytest.fixture(scope="module", params=["short_factors", "long_factors", "original"])
def choice(request, saved_model):
    model = applied(saved_model, short=request.param)
    return model, stock_losses(saved_model, request.param)


@pytest.mark.parametrize("kind", BATCHES)
def test_each_sequence_has_its_loss_alone(choice, kind):
    model, expected = choice
    assert gap(batch_losses(model, *BATCHES[kind]), expected) < GAP


def test_start_tokens_count_from_each_sequence(model):
    rope = longrope(WINNER.factors)["rope_parameters"] | {"start_tokens": 12}
    del rope["rope_theta"]
    (model / "s.json").write_text(json.dumps(rope))
    tokens = write_tokens(model / "t.jsonl", SEQUENCES)
    expected = our_losses(model, tokens, "--scaling", model / "s.json")
    adapted = applied(model, dataclasses.replace(WINNER, start_tokens=12), "long_factors")
    for kind, batch in BATCHES.items():
        assert gap(batch_losses(adapted, *batch), expected) < GAP, kind


def test_padding_inside_a_sequence_takes_no_position(saved_model):
    ids = torch.tensor([SEQUENCES[2][:30] + [0] * 9 + SEQUENCES[2][30:]])
    mask = torch.tensor([[1] * 30 + [0] * 9 + [1] * (WINDOW - 30)])
    inputs = {"input_ids": ids, "attention_mask": mask}
    found = batch_losses(applied(saved_model), inputs, [mask.bool()])
    assert gap(found, stock_losses(saved_model, "short_factors")[2:3]) < GAP


def test_positions_that_skip_ahead_are_one_long_sequence(saved_model):
    ids = torch.tensor([SEQUENCES[0]])
    positions = torch.cat([torch.arange(10), torch.arange(150, 160)])[None]
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "position_ids": positions}
    expected = batch_losses(stock(saved_model, **longrope()), inputs, [0])
    assert gap(batch_losses(applied(saved_model), inputs, [0]), expected) < GAP


def test_arguments_may_be_positional(saved_model):
    model, (inputs, _) = applied(saved_model).model, BATCHES["left"]
    by_name = model(**inputs).last_hidden_state
    assert torch.equal(model(*inputs.values()).last_hidden_state, by_name)


@pytest.mark.parametrize("switch", [WINDOW, WINDOW // 2])
def test_an_own_embedding_that_switches_does_so_for_each_sequence(tmp_path, switch):
    shipped = longrope([1.0] * 8, [3.0] * 8, switch)
    folder = make_model(tmp_path, **shipped)
    own, long = stock(folder), stock(folder, **longrope())
    expected = [token_losses(long if len(ids) > WINDOW else own, ids) for ids in SEQUENCES]
    model = applied(folder, short="original")
    for kind in ("right", "flattened"):
        assert gap(batch_losses(model, *BATCHES[kind]), expected) < GAP


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_gradients_are_those_of_the_sequences_alone(saved_model, lora, reentrant):
    def trainable(model):
        torch.manual_seed(0)
        settings = LoraConfig(target_modules=["q_proj", "k_proj"], init_lora_weights=False)
        return (get_peft_model(model, settings) if lora else model).train()

    def gradients(model):
        return [weight.grad for weight in model.parameters() if weight.requires_grad]

    plain = trainable(stock(saved_model, **longrope()))
    for ids in SEQUENCES * 2:
        batch_losses(plain, {"input_ids": torch.tensor([ids])}, [0])[0].sum().backward()

    model = trainable(stock(saved_model))
    apply(model, WINNER)
    model.activation_checkpointing_enable({"use_reentrant": reentrant})
    model.enable_input_require_grads()
    # The first batch's layers run again after the second batch has.
    both = [batch_losses(model, *BATCHES[kind]) for kind in ("left", "packed, right")]
    torch.cat(both[0] + both[1]).sum().backward()
    torch.testing.assert_close(gradients(model), gradients(plain), rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_a_candidate_of_its_own(saved_model, clone):
    first = applied(saved_model)
    second = clone(first)
    apply(second, WINNER, "original")
    for model, short in (first, "short_factors"), (second, "original"):
        assert gap(batch_losses(model, *BATCHES["left"]), stock_losses(saved_model, short)) < GAP
    assert first.config.rope_parameters["short_factor"] == list(WINNER.short_factors)


def generate(model, lengths, **options):
    ids, mask, _, _ = lay_out([[random_ids(length)] for length in lengths], left=True)
    settings = {"max_new_tokens": 6, "eos_token_id": None, "pad_token_id": 0, "do_sample": False}
    outputs = {"return_dict_in_generate": True, "output_logits": True}
    made = model.generate(ids, attention_mask=mask, **settings, **outputs, **options)
    return torch.stack(made.logits, dim=1)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    ("short", "lengths"), [("short_factors", (20, 100)), ("long_factors", (WINDOW - 2, 100))]
)
def test_cached_generation_is_that_of_each_prompt_alone(saved_model, short, lengths, cache):
    lists = WINNER.factors if short == "long_factors" else WINNER.short_factors
    plain = stock(saved_model, **longrope(lists))
    expected = torch.cat([generate(plain, [length], use_cache=False) for length in lengths])
    found = generate(applied(saved_model, short=short), lengths, cache_implementation=cache)
    torch.testing.assert_close(found, expected, rtol=0, atol=GAP)


def test_a_cache_that_would_cross_the_switch_is_refused(saved_model):
    model, prompts = applied(saved_model), [WINDOW - 2]
    with pytest.raises(ValueError, match='short="long_factors"'):
        generate(model, [*prompts, 100])
    expected = generate(stock(saved_model, **longrope()), prompts, use_cache=False)
    torch.testing.assert_close(
        generate(model, prompts, use_cache=False), expected, rtol=0, atol=GAP
    )


def test_packed_rows_that_cannot_be_kept_apart_are_refused(saved_model):
    model, (inputs, _) = applied(saved_model), BATCHES["packed, right"]
    with pytest.raises(ValueError, match="through the cache"):
        model(**inputs, cache=DynamicCache())
    holed = inputs["attention_mask"].clone()
    holed[0, 5] = 0
    with pytest.raises(ValueError, match="padding inside"):
        model(**inputs | {"attention_mask": holed})
    model.config._attn_implementation = "flash_attention_2"
    with pytest.raises(ValueError, match="batch of one row"):
        model(**inputs)


# The batches in which transformers itself goes by the row, and the warning that says so.
BY_ROW = {
    "llama4_text": (("left", "packed, right"), "start of the row"),
    "qwen3_next": (("packed, right",), "linear attention"),
    **dict.fromkeys(
        ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_5_moe"),
        (("packed, right",), "linear attention"),
    ),
    "deepseek_v32": (("packed, right",), "indexer"),
    "minimax": (("packed, right",), "linear attention"),
}


@pytest.mark.parametrize("name", [*FAMILIES, *WRAPPERS])
def test_every_family_in_batches_and_saved(tmp_path, name):
    model = load_family(make_family(tmp_path / "model", name))
    untouched = alone(model)
    rope = model.config.get_text_config().rope_parameters
    pairs = next(len(b) for key, b in decoder_of(model).named_buffers() if "inv_freq" in key)
    still = (1e20,) * (pairs // 2) if "gemma4" in name else ()
    candidate = dataclasses.replace(
        WINNER,
        base=rope.get("full_attention", rope)["rope_theta"],
        factors=WINNER.factors[: pairs - len(still)] + still,
        short_factors=WINNER.short_factors[: pairs - len(still)] + still,
        target_length=8 * WINDOW,
    )
    apply(model, candidate)
    trained = alone(model)
    assert gap(trained, untouched) > 100 * GAP
    model.save_pretrained(tmp_path / "saved")
    assert gap(alone(load_family(tmp_path / "saved")), trained) < 10 * GAP
    tokens = write_tokens(tmp_path / "t.jsonl", SEQUENCES)
    assert gap(our_losses(tmp_path / "saved", tokens), trained) < 10 * GAP

    apply(model, candidate, "original")
    expected = [untouched[0], trained[1], untouched[2], trained[3]]
    by_row, warning = BY_ROW.get(name, ((), ""))
    for kind in ("right", "left", "packed, right"):
        with torch.no_grad():
            if kind in by_row:
                with pytest.warns(UserWarning, match=warning):
                    assert gap(batch_losses(model, *BATCHES[kind]), expected) > 10 * GAP, kind
            else:
                assert gap(batch_losses(model, *BATCHES[kind]), expected) < 10 * GAP, kind
    if name == "deepseek_v32":
        assert gap(batch_losses(model, *BATCHES["flattened, by lengths"]), expected) < 10 * GAP
