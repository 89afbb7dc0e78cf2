"""What is saved under the adapter gives the trained loss in stock transformers, or says why not."""

import dataclasses

import pytest
import torch
from models import WINDOW, make_model
from peft import LoraConfig, PeftModel, get_peft_model
from reference import read_json
from ropesearch import apply
from training import GAP, SEQUENCES, WINNER, WITH_GAINS, alone, applied, gap, longrope, stock
from transformers import (
    AutoModelForCausalLM,
    DataCollatorWithFlattening,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

# So a test that expects no warning shows that there is none.
pytestmark = pytest.mark.filterwarnings("error:a saved checkpoint", "error:a PEFT checkpoint")
LORA = {"target_modules": ["q_proj", "o_proj"], "task_type": "CAUSAL_LM"}


def train(model, out, resume=None):
    """Two steps with a checkpoint after each. Returns the losses at each checkpoint."""
    losses = {}

    class Measure(TrainerCallback):
        def on_save(self, args, state, control, **_):
            losses[out / f"checkpoint-{state.global_step}"] = alone(model)

    arguments = TrainingArguments(
        out,
        max_steps=2,
        save_steps=1,
        learning_rate=1e-2,
        activation_checkpointing=True,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    data = [{"input_ids": ids} for ids in SEQUENCES]
    collator = DataCollatorWithFlattening()
    Trainer(model, arguments, collator, data, callbacks=[Measure()]).train(resume)
    return losses


def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize(
    ("candidate", "short"),
    [
        (WINNER, "short_factors"),
        (WINNER, "long_factors"),
        (dataclasses.replace(WINNER, attention_factor=1.0), "original"),
        (dataclasses.replace(WINNER, short_factors=None), "short_factors"),
        (WITH_GAINS, "short_factors"),
    ],
)
def test_every_trainer_checkpoint_gives_its_trained_loss(saved_model, tmp_path, candidate, short):
    losses = train(applied(saved_model, candidate, short), tmp_path)
    assert gap(*losses.values()) > 100 * GAP
    for folder, trained in losses.items():
        assert gap(alone(loaded(folder)), trained) < GAP
        assert read_json(folder / "config.json")["max_position_embeddings"] == 4 * WINDOW


def test_a_shipped_scaling_is_saved_as_the_short_factors(tmp_path):
    linear = {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0}
    folder = make_model(tmp_path / "model", rope_parameters=linear)
    model = applied(folder, dataclasses.replace(WINNER, attention_factor=1.0), "original")
    model.save_pretrained(tmp_path / "saved")
    found = alone(loaded(tmp_path / "saved"))
    assert gap(found[:1], alone(stock(folder))[:1]) < GAP
    assert gap(found, alone(model)) < GAP


@pytest.mark.parametrize("weights_from", ["base", "checkpoint"])
def test_resumed_training_ends_where_unbroken_training_does(saved_model, tmp_path, weights_from):
    def prepared(folder):
        with pytest.warns(UserWarning, match="attention factor 1 of short .* will get 1.15"):
            return applied(folder, WITH_GAINS, "original")

    (first, _), (_, expected) = train(prepared(saved_model), tmp_path / "whole").items()
    model = prepared(saved_model if weights_from == "base" else first)
    [(last, found)] = train(model, tmp_path / "resumed", resume=first).items()
    assert gap(found, expected) < GAP
    assert gap(alone(prepared(last)), expected) < GAP
    assert gap(alone(loaded(last))[1::2], expected[1::2]) < GAP  # The long sequences.
    assert len(read_json(last / "config.json")["folded_head_gains"]) == 1


def test_a_second_stage_takes_the_checkpoint_as_the_original(saved_model, tmp_path):
    with pytest.warns(UserWarning, match="attention factor"):
        applied(saved_model, short="original").save_pretrained(tmp_path)
    longer = dataclasses.replace(WINNER, original_length=4 * WINDOW, factors=(9.0,) * 8)
    with pytest.warns(UserWarning, match=f"own change of factors at {WINDOW} tokens"):
        model = applied(tmp_path, longer, "original")
    assert gap(alone(model), alone(loaded(tmp_path))) < GAP


def test_start_tokens_are_said_to_be_lost(saved_model):
    with pytest.warns(UserWarning, match="the 12 start tokens"):
        applied(saved_model, dataclasses.replace(WINNER, start_tokens=12))


def test_a_refused_candidate_leaves_the_config(saved_model):
    model = stock(saved_model)
    before = model.config.to_dict()
    with pytest.raises(ValueError, match="finite number"):
        apply(model, dataclasses.replace(WITH_GAINS, query_gains=((0.0,) * 4,) * 2))
    assert model.config.to_dict() == before


@pytest.mark.parametrize("wrap_first", [False, True])
def test_lora_warns_and_each_of_its_ways_out_gives_the_trained_loss(
    saved_model, tmp_path, wrap_first
):
    base = stock(saved_model) if wrap_first else applied(saved_model, WITH_GAINS)
    model = get_peft_model(base, LoraConfig(**LORA))
    apply(model, WITH_GAINS)
    with pytest.warns(UserWarning, match="a PEFT checkpoint holds no config"):
        _, (last, trained) = train(model, tmp_path).items()
    assert gap(alone(loaded(last)), trained) > 100 * GAP
    again = PeftModel.from_pretrained(applied(saved_model, WITH_GAINS), last)
    assert gap(alone(again), trained) < GAP
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert gap(alone(loaded(tmp_path / "merged")), trained) < GAP


def test_lora_on_a_base_with_the_scaling_loads_in_stock_transformers(saved_model, tmp_path):
    applied(saved_model, WITH_GAINS).save_pretrained(tmp_path / "base")
    model = loaded(tmp_path / "base")
    apply(model, WITH_GAINS)
    for folder, trained in train(get_peft_model(model, LoraConfig(**LORA)), tmp_path).items():
        assert gap(alone(loaded(folder)), trained) < GAP


def test_lora_warns_where_the_base_lacks_only_the_gains(tmp_path):
    model = get_peft_model(
        applied(make_model(tmp_path, **longrope()), WITH_GAINS), LoraConfig(**LORA)
    )
    with pytest.warns(UserWarning, match="a PEFT checkpoint"):
        model.train()(torch.tensor(SEQUENCES[:1]))


@pytest.mark.parametrize(
    "settings",
    [
        LORA | {"use_dora": True},
        LORA | {"init_lora_weights": "pissa"},
        LORA | {"init_lora_weights": False},
        {"target_modules": ["k_proj"], "modules_to_save": ["o_proj"]},
    ],
)
def test_gains_are_refused_where_peft_would_undo_or_miss_them(saved_model, settings):
    with pytest.raises(ValueError, match="before the adapter is added"):
        apply(get_peft_model(stock(saved_model), LoraConfig(**settings)), WITH_GAINS)
