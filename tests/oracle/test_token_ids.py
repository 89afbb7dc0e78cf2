"""Token ids against the tokenizers library, on vocabularies that it trains here."""

import os
import random
import unicodedata
from pathlib import Path

import numpy
import pytest
from reference import ropesearch
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

PROSE = (Path(__file__).parents[2] / "configs/demo/text/chronicle_00.txt").read_text()
FRAGMENTS = [
    *["the", " the", "The", "'s", "'LL", "n't", "1", "2024", "3.14", "٣", "½", "...", "?!", "—"],
    *[" ", "  ", "\n", "\n\n", "\t", "\u00a0", "\u2003", "\u0085", "\u200b", "\x0b", "\x1c", "▁"],
    *["é", "e\u0301", "ß", "ﬁ", "Привет", "漢字", "한글", "नमस्ते", "🙂", "👩\u200d💻", "\ufeff"],
    *["<|end|>", "<|end", "<pad>", "<word>", "\u180e"],
]
MIXED = "." + "".join(random.Random(0).choices(FRAGMENTS, k=20_000))
# Any assigned character of Unicode 3.2, between common ones. Later tables differ among libraries.
ASSIGNED = [
    chr(code)
    for code in range(1, 0x1F700)
    if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs") and code != 13
]
UNICODE = "." + "".join(
    random.Random(1).choices([*random.Random(2).sample(ASSIGNED, 4000), *FRAGMENTS * 60], k=20_000)
)
# Further texts to compare on, such as whole books.
BOOKS = [
    Path(name).read_text() for name in os.environ.get("ROPESEARCH_BOOKS", "").split(":") if name
]
LLAMA3_PATTERN = Regex(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_PATTERN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_PATTERNS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]


def split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def byte_level(*first, use_regex=True, prefix=False):
    last = pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=use_regex)
    return pre_tokenizers.Sequence([*first, last])


FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
SPACES = normalizers.Replace(" ", "▁")
# (normalizer, pre-tokenizer, options of the BPE), named for a family that has it.
PIPELINES = {
    "smollm2": (None, byte_level(pre_tokenizers.Digits(individual_digits=True)), {}),
    "prefix-space": (normalizers.NFKC(), byte_level(prefix=True), {}),
    "llama3": (
        None,
        byte_level(pre_tokenizers.Split(LLAMA3_PATTERN, "isolated"), use_regex=False),
        {"ignore_merges": True},
    ),
    "phi4": (
        normalizers.NFC(),
        byte_level(pre_tokenizers.Split(LLAMA3_PATTERN, "removed", invert=True), use_regex=False),
        {},
    ),
    "qwen": (normalizers.NFC(), byte_level(split(QWEN_PATTERN), use_regex=False), {}),
    "tekken": (None, byte_level(split(TEKKEN_PATTERN), use_regex=False), {"ignore_merges": True}),
    "pythia": (normalizers.NFC(), byte_level(), {}),
    "deepseek": (None, byte_level(*map(split, DEEPSEEK_PATTERNS), use_regex=False), {}),
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), SPACES]), None, FALLBACK),
    "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), FALLBACK),
    "gemma3": (SPACES, pre_tokenizers.Split("▁", "merged_with_previous"), FALLBACK),
}


def train(name):
    normalizer, pre_tokenizer, options = PIPELINES[name]
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    special = ["<unk>", "<|end|>", *(f"<0x{byte:02X}>" for byte in range(256))]
    # A short alphabet leaves some characters with no token.
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special, limit_alphabet=90, show_progress=False
    )
    tokenizer.train_from_iterator([*PROSE.splitlines(), *MIXED[:9000].splitlines()], trainer)
    tokenizer.add_tokens(
        [
            AddedToken("<pad>", lstrip=True, rstrip=True),
            AddedToken("<word>", single_word=True),
            AddedToken("  ", normalized=True),
        ]
    )
    return tokenizer


@pytest.mark.parametrize("name", PIPELINES)
def test_ids_are_identical(tmp_path, name):
    tokenizer = train(name)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for text in (
        PROSE,
        MIXED,
        UNICODE,
        "",
        " ",
        "<|end|> after",
        "A" * 131072,
        "\n" * 131072,
        *BOOKS,
    ):
        (tmp_path / "text").write_bytes(text.encode())
        ours = ropesearch("tokenize", tmp_path / "text", "--model", tmp_path)["ids"]
        numpy.testing.assert_array_equal(ours, tokenizer.encode(text, add_special_tokens=False).ids)


RESTORE = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
DECODERS = {
    "smollm2": decoders.ByteLevel(),
    "llama2": decoders.Sequence([*RESTORE, decoders.Strip(" ", 1, 0)]),
    "gemma3": decoders.Sequence(RESTORE),
    "mistral": decoders.Metaspace(prepend_scheme="first"),
    "pythia": None,
}


@pytest.mark.parametrize("name", DECODERS)
def test_decoded_text_is_identical(tmp_path, name):
    """Random ids cut characters in half, as a generation may."""
    tokenizer = train(name)
    tokenizer.decoder = DECODERS[name]
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    drawn = random.Random(3).choices(range(tokenizer.get_vocab_size()), k=20_000)
    for ids in (*(tokenizer.encode(text).ids for text in (PROSE, MIXED, UNICODE)), drawn, []):
        (tmp_path / "ids").write_text(" ".join(map(str, ids)))
        ours = ropesearch("tokenize", tmp_path / "ids", "--model", tmp_path, "--decode")["text"]
        assert list(ours) == list(tokenizer.decode(ids, skip_special_tokens=False))
