"""From a search's run, through LoRA with Trainer, to a merged, exported and validated model.

    python lora.py --model MODEL --run run/ --train books/*.txt --test other-books/ --work lora/

The result is WORK/long-model. The same command again resumes from the last checkpoint. It exits 1
if the result does not hold up at the run's target length.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any, get_args

import ropesearch
import torch
from peft import LoraConfig, get_peft_model
from ropesearch.options import Engine
from texts import Texts, read_texts
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

ENGINES = [name for name in get_args(Engine) if name != "llama.cpp"]


def train(options: argparse.Namespace, base: Path, texts: Texts, lengths: list[int]) -> Any:
    """Returns the model with its adapter merged in."""
    set_seed(0)
    rng = random.Random(0)
    # Short samples among the long ones keep what the model did in its old window.
    rows = (texts.sample(lengths[n % 2], rng) for n in range(options.steps * options.accumulate))
    dataset = [{"input_ids": ids, "labels": ids} for ids in map(torch.tensor, rows)]
    on_gpu = torch.cuda.is_available()
    # An export's config holds the scaling, so nothing is patched.
    model = AutoModelForCausalLM.from_pretrained(base, dtype="auto" if on_gpu else torch.float32)
    adapter = LoraConfig(
        r=options.rank,
        lora_alpha=2 * options.rank,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
    )
    model = get_peft_model(model, adapter)
    checkpoints = options.work / "checkpoints"
    checkpoints.mkdir(exist_ok=True)
    arguments = TrainingArguments(
        output_dir=checkpoints,
        max_steps=options.steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=options.learning_rate,
        activation_checkpointing=True,
        bf16=on_gpu,
        dataloader_pin_memory=on_gpu,
        logging_steps=10,
        save_steps=20,
        save_total_limit=2,
    )
    trainer = Trainer(model, arguments, train_dataset=dataset)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(checkpoints))
    return model.merge_and_unload()


def hand_off(options: argparse.Namespace, texts: Texts, lengths: list[int]) -> None:
    work, run, gains = options.work, options.run, options.gains
    base, merged, long_model = work / "base", work / "merged", work / "long-model"
    if not base.exists():
        ropesearch.export(run, "transformers", base, model=options.model, gains=gains)
    if not long_model.exists():
        train(options, base, texts, lengths).save_pretrained(merged)
        texts.tokenizer.save_pretrained(merged)
        # This writes the config as the engine reads it. Gains are never applied twice.
        exported = ropesearch.export(run, options.engine, long_model, model=merged, gains=gains)
        print(f"To serve it: {exported.serve}")
    validation = ropesearch.validate(
        long_model,
        options.test,
        lengths,
        work / "validation",
        baseline=options.model,
        engine=options.engine,
        tasks=options.tasks,
        require_length=lengths[-1],
    )
    print(f"{validation.decision}\nThe report is {validation.report}")


def check(options: argparse.Namespace, lengths: list[int]) -> None:
    """Tries the steps that follow the training, so that none is refused only then."""
    trained = {*map(Path.resolve, options.train)}
    for test in map(Path.resolve, options.test):
        if both := [path for path in trained if path.is_relative_to(test)]:
            raise ValueError(f"{min(both)} is in both --train and --test; give other text to test")
    if options.gains and ropesearch.read_search(options.run).with_gains is None:
        raise ValueError(f"--gains: {options.run} has no head gains")
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch) / "model"
        ropesearch.export(
            options.run, options.engine, trial, model=options.model, link=True, log=None
        )
        inputs = {"data": options.test, "lengths": lengths, "tasks": options.tasks}
        out = Path(scratch) / "validation"
        ropesearch.call("validate", model=trial, out=out, dry_run=True, log=None, **inputs)


def claim(work: Path, settings: str) -> None:
    """A folder is resumed only under the options and the result that began it."""
    record = work / "options.json"
    if record.exists() and record.read_text() == settings:
        return
    if work.exists() and any(work.iterdir()):
        raise ValueError(f"--work {work} holds other files, or other options' work; give a new one")
    work.mkdir(parents=True, exist_ok=True)
    record.write_text(settings)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", required=True, help="the model that was searched")
    add("--run", type=Path, required=True)
    add("--train", type=Path, nargs="+", required=True, help="plain text files")
    add("--test", type=Path, nargs="+", required=True, help="other text, to validate on")
    add("--work", type=Path, required=True, help="a folder for the models and the report")
    add("--gains", action="store_true", help="start from the result with head gains")
    add("--engine", default="vllm", choices=ENGINES, help="that will serve the result")
    add("--tasks", default="all", help="of `ropesearch validate`")
    add("--steps", type=int, default=100)
    add("--accumulate", type=int, default=8, help="samples in a step")
    add("--rank", type=int, default=16)
    add("--learning-rate", type=float, default=1e-4)
    options = parser.parse_args()
    try:
        search = ropesearch.read_search(options.run)
        lengths = [search.exportable.original_length, search.target_length]
        check(options, lengths)
        texts = read_texts(options.model, options.train, options.run, search.target_length)
        result = search.with_gains if options.gains else search.exportable
        claim(options.work, json.dumps(vars(options) | {"result": result}, default=str))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    try:
        hand_off(options, texts, lengths)
    except ropesearch.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
