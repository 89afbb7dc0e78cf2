"""Token ids against the tokenizers library, on vocabularies that it trains here."""

import random
from pathlib import Path

import pytest
from reference import ropesearch
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

PROSE = (Path(__file__).parents[2] / "configs/demo/text/chronicle_00.txt").read_text()
FRAGMENTS = [
    *["the", " the", "The", "'s", "'LL", "n't", "1", "2024", "3.14", "٣", "½", "...", "?!", "—"],
    *[" ", "  ", "\n", "\n\n", "\t", "\u00a0", "\u2003", "\u0085", "\u200b", "\x0b", "\x1c", "▁"],
    *["é", "e\u0301", "ß", "ﬁ", "Привет", "漢字", "한글", "नमस्ते", "🙂", "👩\u200d💻", "\ufeff"],
    *["<|end|>", "<|end", "<pad>", "<word>", "\u180e"],
]
MIXED = "." + "".join(random.Random(0).choices(FRAGMENTS, k=20_000))
LLAMA3_PATTERN = Regex(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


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
        [AddedToken("<pad>", lstrip=True, rstrip=True), AddedToken("<word>", single_word=True)]
    )
    return tokenizer


@pytest.mark.parametrize("name", PIPELINES)
def test_ids_are_identical(tmp_path, name):
    tokenizer = train(name)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for text in (PROSE, MIXED, "", " ", "<|end|> after"):
        (tmp_path / "text").write_bytes(text.encode())
        ours = ropesearch("tokenize", tmp_path / "text", "--model", tmp_path)["ids"]
        assert ours == tokenizer.encode(text, add_special_tokens=False).ids
