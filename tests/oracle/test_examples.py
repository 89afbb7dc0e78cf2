"""The examples train on no held-out text, on samples like the search's, and reuse nothing stale."""

import contextlib
import functools
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import finetune as finetune_example
import lora
import pytest
import recipe
import torch
from families import DEMO
from models import WINDOW, make_model
from peft import LoraConfig, LoraModel, PeftModel, get_peft_model
from reference import PROGRAM, read_json, ropesearch
from ropesearch import apply, read_gains, read_search, split_files
from safetensors import safe_open
from safetensors.torch import save_file
from tokenizers import Tokenizer, processors
from training import GAP, SEQUENCES, alone, gap
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaForCausalLM,
    Qwen3Config,
)

pytestmark = pytest.mark.filterwarnings("ignore:a saved checkpoint")
BOOKS = sorted((DEMO / "text").iterdir())
TOKENIZER = Tokenizer.from_file(str(DEMO / "model/tokenizer.json"))


def run_main(module, *arguments):
    with mock.patch.object(sys, "argv", [module.__name__, *map(str, arguments)]):
        module.main()


@contextlib.contextmanager
def rows_trained_on():
    rows, forward = [], LlamaForCausalLM.forward

    @functools.wraps(forward)  # Trainer reads the signature.
    def record(self, input_ids, **options):
        rows.extend(input_ids.tolist())
        return forward(self, input_ids, **options)

    with mock.patch.object(LlamaForCausalLM, "forward", record):
        yield rows


def finetune(model, out, *arguments, steps=12):
    common = ("--model", model, "--out", out, "--length", 2 * WINDOW, "--steps", steps)
    with rows_trained_on() as rows:
        run_main(finetune_example, *common, *arguments)
    return rows


def runs_of_32(sequences):
    return {tuple(ids[at : at + 32]) for ids in sequences for at in range(len(ids) - 31)}


def own_runs(book, others):
    def runs(paths):
        return runs_of_32(TOKENIZER.encode(path.read_text()).ids for path in paths)

    return runs([book]) - runs(other for other in others if other != book)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = make_model(tmp_path_factory.mktemp("base"), vocab_size=1024)
    shutil.copy(DEMO / "model/tokenizer.json", folder)
    return folder


@pytest.fixture(scope="module")
def run(base, tmp_path_factory):
    out = tmp_path_factory.mktemp("search") / "run"
    text = ("--data", *BOOKS[:2], "--target-length", 2 * WINDOW, "--objective", "ppl")
    ropesearch("search", "--model", base, "--out", out, *text, "--max-evals", 9, "--no-gains")
    return out


def test_finetune_leaves_out_what_the_search_held_out(base, run, tmp_path, capsys):
    held = Path(read_json(run / "samples/holdout-0000.jsonl")["document"])
    [other] = set(BOOKS[:2]) - {held}
    trained = runs_of_32(finetune(base, tmp_path / "tuned", "--run", run, *BOOKS[:2]))
    assert trained & own_runs(other, BOOKS[:2])
    assert not trained & own_runs(held, BOOKS[:2])
    assert f"Left out {held}" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        finetune(base, tmp_path / "none", "--run", run, held)
    assert "held out all of these texts" in capsys.readouterr().err


@pytest.mark.parametrize("short", ["original", "short_factors", "long_factors"])
def test_a_checkpoint_has_the_scaling_and_can_be_exported(base, run, tmp_path, short):
    finetune(base, tmp_path / "tuned", "--run", run, "--short", short, *BOOKS[:2], steps=1)
    config, expected = read_json(tmp_path / "tuned/config.json"), read_json(run / "config.json")
    assert config["rope_parameters"]["long_factor"] == expected["rope_scaling"]["long_factor"]
    assert config["max_position_embeddings"] == 2 * WINDOW
    target = ("--engine", "transformers", "--switching", "--out", tmp_path / "export")
    ropesearch("export", run, "--model", tmp_path / "tuned", *target)
    assert read_json(tmp_path / "export/config.json")["rope_scaling"] == expected["rope_scaling"]


@pytest.mark.filterwarnings("error:a PEFT checkpoint")
def test_lora_on_an_export_needs_no_adapter_to_load(run, tmp_path):
    ropesearch("export", run, "--engine", "transformers", "--switching", "--out", tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    apply(model, read_search(run).exportable)
    model = get_peft_model(model, LoraConfig(init_lora_weights=False)).train()
    model(torch.tensor(SEQUENCES[:1]))
    model.save_pretrained(tmp_path / "lora")
    assert gap(alone(AutoModelForCausalLM.from_pretrained(tmp_path / "lora")), alone(model)) < GAP


@pytest.mark.parametrize("bos", [None, "post-processor", "tokenizer_config.json"])
def test_finetune_takes_the_window_and_the_bos_that_a_search_does(base, tmp_path, bos):
    model = shutil.copytree(base, tmp_path / "model")
    settings = {"bos_token": "<|endoftext|>", "add_bos_token": bos == "tokenizer_config.json"}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    if bos == "post-processor":
        tokenizer = Tokenizer.from_str(TOKENIZER.to_str())
        tokenizer.post_processor = processors.TemplateProcessing(
            "<|endoftext|> $A <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
        )
        tokenizer.save(str(model / "tokenizer.json"))
    rows = finetune(model, tmp_path / "tuned", BOOKS[0], steps=1)
    assert [len(row) for row in rows] == [2 * WINDOW, WINDOW]
    for row in rows:
        assert [at for at, token in enumerate(row) if token == 0] == ([0] if bos else [])
    saved = AutoTokenizer.from_pretrained(tmp_path / "tuned")
    assert (saved.encode("a")[0] == 0) == bool(bos)


def test_the_window_of_an_extended_model_is_its_original_one(base, tmp_path):
    target = ("--target-length", 4 * WINDOW, "--engine", "transformers", "--out", tmp_path / "yarn")
    ropesearch("export", "yarn:4", "--model", base, *target)
    rows = finetune(tmp_path / "yarn", tmp_path / "tuned", BOOKS[0], steps=1)
    assert [len(row) for row in rows] == [2 * WINDOW, WINDOW]


def test_the_window_of_qwen3_is_the_one_that_it_was_trained_at(tmp_path):
    Qwen3Config(max_position_embeddings=40960).save_pretrained(tmp_path)
    assert finetune_example.own_window(AutoConfig.from_pretrained(tmp_path)) == 32768


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """A stored search of the demo model at 384 tokens, with gains that are then set by hand."""
    stored = Path(__file__).parents[1] / "cli/format_2/run"
    out = shutil.copytree(stored, tmp_path_factory.mktemp("demo") / "run")
    with safe_open(stored / "gains.safetensors", "pt") as file:
        gains = {"query_gains": torch.full((3, 4), 1.05), "output_gains": torch.full((3, 4), 0.95)}
        save_file(gains, out / "gains.safetensors", file.metadata())
    return out


def run_lora(run, work, *arguments):
    texts = ("--train", *BOOKS[:2], "--test", *BOOKS[2:6], "--tasks", "passkey")
    source = ("--model", DEMO / "model", "--run", run, *texts, "--work", work)
    with rows_trained_on() as rows:
        run_main(lora, *source, "--steps", 4, "--accumulate", 2, *arguments)
    return rows


@pytest.mark.parametrize("gains", [False, True])
def test_lora_goes_from_a_run_to_a_validated_model(demo_run, tmp_path, gains):
    rows = run_lora(demo_run, tmp_path, *["--gains"] * gains)
    assert sorted(map(len, rows)) == [256] * 4 + [384] * 4
    assert not runs_of_32(rows) & own_runs(BOOKS[1], BOOKS[:2])  # The run held it out.

    # The adapter on the original weights under `apply` goes through no export and no merge.
    ids = torch.tensor([max(rows, key=len)])
    winner = read_gains(demo_run) if gains else read_search(demo_run).exportable
    untuned = AutoModelForCausalLM.from_pretrained(DEMO / "model", dtype=torch.float32)
    apply(untuned, winner, "long_factors")
    before = untuned(ids, labels=ids).loss.item()
    trained = PeftModel.from_pretrained(untuned, tmp_path / "checkpoints/checkpoint-4")
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "long-model", dtype=torch.float32)
    after, written = (model(ids, labels=ids).loss.item() for model in (trained, exported))
    assert after < before - 0.005
    assert written == pytest.approx(after, abs=1e-3)  # An export rounds the gains to 16 bits.

    validation = read_json(tmp_path / "validation/summary.json")
    assert (validation["engine"], validation["lengths"]) == ("vllm", [256, 384])
    assert (validation["decision"]["outcome"], validation["decision"]["length"]) == ("ready", 384)
    assert "--baseline" in validation["baseline"]


def test_lora_resumes_and_keeps_the_work_of_other_options(demo_run, tmp_path, capsys):
    interrupted = mock.patch.object(LoraModel, "merge_and_unload", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        run_lora(demo_run, tmp_path)
    assert run_lora(demo_run, tmp_path) == []
    assert read_json(tmp_path / "validation/summary.json")["finished"]
    with pytest.raises(SystemExit):
        run_lora(demo_run, tmp_path, "--rank", 4)
    assert "other options" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("--model", Path(__file__).parents[2] / "results/second-model"), "rotary pairs"),
        (("--test", BOOKS[0]), "in both --train and --test"),
        (("--tasks", "nedle"), "--tasks nedle"),
    ],
)
def test_lora_refuses_before_it_trains(demo_run, tmp_path, capsys, change, message):
    with pytest.raises(SystemExit):
        run_lora(demo_run, tmp_path / "work", *change)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "work").exists()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a/text.txt", "b/text.txt", "b/rows.jsonl", "b/third.txt"]
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("".join(f"{name} has this as its line {n:020}\n" for n in range(9)))
    return names


def split_by(summary, paths):
    Path("summary.json").write_text(json.dumps(summary))
    return split_files(".", paths)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/text.txt", ["a/text.txt"]),
        ("./b/../a/text.txt", ["a/text.txt"]),
        ("link.txt", ["b/third.txt"]),
        ("/moved/away/b/text.txt", ["b/text.txt"]),
        ("../elsewhere/third.txt", ["b/third.txt"]),
        ("text.txt", ["a/text.txt", "b/text.txt"]),
        ("b/rows.jsonl:7", ["b/rows.jsonl"]),
    ],
)
def test_a_held_out_document_is_found_however_it_was_named(files, name, expected):
    Path("link.txt").symlink_to("b/third.txt")
    split = split_by({"held_out": [name], "holdout_documents": []}, map(Path.cwd().joinpath, files))
    assert [str(path.relative_to(Path.cwd())) for path in split.held_out] == expected
    assert len(split.train) == len(files) - len(expected)


def test_a_near_copy_of_a_held_out_document_is_left_out(files):
    Path("edition.txt").write_text(Path(files[1]).read_text() + Path(files[0]).read_text()[:120])
    split = split_by({"held_out": [files[1]]}, [*files, "edition.txt"])
    assert split.held_out == (Path(files[1]), Path("edition.txt"))


@pytest.mark.parametrize(
    ("summary", "count", "note"),
    [
        ({}, 0, "does not list its held-out documents"),
        ({"holdout_documents": ["a/text.txt"]}, 1, "only the held-out documents that its verdict"),
        ({"held_out": ["other.txt"]}, 0, "not among these files: other.txt"),
    ],
)
def test_what_cannot_be_known_is_said(files, summary, count, note):
    split = split_by(summary, files)
    assert len(split.held_out) == count
    assert note in split.notes[0]


def test_the_recipe_judges_on_unseen_text_and_remakes_what_is_stale(base, tmp_path, monkeypatch):
    work, made = tmp_path / "work", []
    real_call = recipe.call

    def call(*command):
        if "--out" in command:
            made.append(command[command.index("--out") + 1].name)
        if command[0] != sys.executable:
            return real_call(*command)
        return run_main(finetune_example, *command[2:])  # Saves importing PyTorch again.

    monkeypatch.setattr(recipe, "call", call)
    monkeypatch.setattr(recipe.Recipe, "show", lambda *_: None)
    data = BOOKS[:3]

    def cook(passes):
        made.clear()
        source = ("--model", base, "--data", *data, "--test", BOOKS[-1], "--program", PROGRAM)
        run_main(recipe, *source, "--work", work, "--passes", passes, "--steps", 6)
        return set(made) - {"search-4", "search-16"}

    with rows_trained_on() as rows:
        cook(passes=40)
    trained = runs_of_32(rows)
    unseen = {book for book in data if not trained & own_runs(book, data)}
    assert unseen < set(data)
    assert {*map(Path, read_json(work / "search-4/summary.json")["holdout_documents"])} <= unseen
    # However the second search splits its text, it then holds out nothing that was trained on.
    assert {*map(Path, read_json(work / "search-16/settings.json")["data"])} <= unseen

    assert cook(passes=40) == set()
    assert cook(passes=48) == {"searched-4", "checkpoint", "tuned-4", "final"}
    assert read_json(work / "search-16/summary.json")["result"] == 1  # A search of the new weights.


def test_the_recipe_refuses_to_judge_on_its_training_text(base, tmp_path, capsys):
    texts = ("--data", *BOOKS[:2], "--test", BOOKS[1])
    with pytest.raises(SystemExit):
        run_main(recipe, "--model", base, *texts, "--work", tmp_path)
    assert "in both --data and --test" in capsys.readouterr().err
