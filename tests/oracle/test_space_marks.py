"""A tokenizer.json like Llama 2's, against the ids that AutoTokenizer gives for the whole text."""

import json
import shutil
from pathlib import Path

import pytest
from reference import ropesearch
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

DEMO = Path(__file__).parents[2] / "configs/demo"
BOOK = DEMO / "text/chronicle_00.txt"
SPECIAL = ["<unk>", "<s>", "</s>"]


def save(folder, model_type="llama", **config):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    alphabet = [chr(code) for code in range(33, 127)] + ["\n"]
    trainer = trainers.BpeTrainer(
        vocab_size=250, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(BOOK.read_text().splitlines(), trainer)
    tokenizer.pre_tokenizer = None
    marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(marks)
    tokenizer.add_special_tokens([AddedToken(name, normalized=False) for name in SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    model = json.loads((DEMO / "model/config.json").read_text()) | {"model_type": model_type}
    (folder / "config.json").write_text(json.dumps(model))
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    "config",
    [
        {"tokenizer_class": "LlamaTokenizer"},
        {"tokenizer_class": "LlamaTokenizerFast", "legacy": False},
        {"tokenizer_class": "LlamaTokenizer", "legacy": True},
        {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False},
        {"tokenizer_class": "CodeLlamaTokenizer", "legacy": True},
        {"tokenizer_class": "PreTrainedTokenizerFast"},
        {},
        *(
            {"tokenizer_class": "LlamaTokenizer", "model_type": name}
            for name in ("phi3", "mistral", "mixtral", "ministral3", "granite")
        ),
    ],
    ids=lambda config: "-".join(map(str, config.values())),
)
def test_ids_are_those_of_auto_tokenizer(tmp_path, config):
    auto = save(tmp_path, **config)
    for text in ("The end.</s>Then <s> one\nmore</s>", " A space first", "<s>[INST] Who?"):
        (tmp_path / "text").write_text(text)
        ours = ropesearch("tokenize", tmp_path / "text", "--model", tmp_path)["ids"]
        assert ours == auto.encode(text, add_special_tokens=False)


@pytest.mark.parametrize("name", ["LlamaTokenizer", "PreTrainedTokenizerFast"])
def test_no_mark_strays_before_a_needle_a_question_or_a_suffix(tmp_path, name):
    auto = save(tmp_path, tokenizer_class=name)
    shutil.copy(DEMO / "model/model.safetensors", tmp_path)
    (tmp_path / "a.txt").write_text(" ".join(BOOK.read_text().split()))
    job = ["--model", tmp_path, "--data", tmp_path / "a.txt", "--chat-suffix", r"\nAnswer:"]
    small = ["--lengths", 256, "--tasks", "needle", "--samples", 2, "--text-samples", 1]
    ropesearch("validate", *job, *small, "--keep-items", "--out", tmp_path / "checked")
    small = ["--target-length", 384, "--algorithm", "longrope2", "--objective", "needle"]
    small += ["--samples", 1, "--max-evals", 2, "--holdout-samples", 1]
    ropesearch("search", *job, *small, "--out", tmp_path / "run")

    for path in (tmp_path / "checked/items.jsonl", tmp_path / "run/samples/search-0000.jsonl"):
        line = json.loads(path.read_text().splitlines()[0])
        ids = line["input_ids"] + line.get("branches", [{"input_ids": []}])[0]["input_ids"]
        text = "".join(auto.convert_ids_to_tokens(ids))
        assert "▁▁" not in text
        assert "\nAnswer:▁" in text
        assert "▁\n" not in text
