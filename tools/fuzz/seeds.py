"""Writes a few small, valid inputs for each fuzzed reader, into FOLDER/READER."""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

ROOT = Path(__file__).parents[2]


def safetensors() -> Iterator[bytes]:
    for name, dtype, shape, size in (("v", "F32", [3], 12), ("w", "BF16", [2, 3], 12)):
        tensor = {"dtype": dtype, "shape": shape, "data_offsets": [4, 4 + size]}
        header = json.dumps({"__metadata__": {"format": "pt"}, name: tensor}).encode()
        yield struct.pack("<Q", len(header)) + header + bytes(range(20))


def gguf() -> Iterator[bytes]:
    def text(word: str) -> bytes:
        return struct.pack("<Q", len(word)) + word.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, 2, 4)
    header += text("general.architecture") + struct.pack("<I", 8) + text("llama")
    header += text("general.alignment") + struct.pack("<II", 4, 8)
    header += text("llama.block_count") + struct.pack("<IH", 2, 1)
    header += text("words") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("bc")
    for offset, name in ((0, "w"), (8, "rope_freqs.weight")):
        header += text(name) + struct.pack("<IQIQ", 1, 2, 0, offset)
    yield header + bytes(-len(header) % 8 + 16)


def tokenizer() -> Iterator[bytes]:
    words = ["<s>", "<unk>", "<0xC3>", "<0xA9>", "a", "b", "1", "▁", "Ġ", "ab", "▁a", "Ġab"]
    vocabulary = {word: index for index, word in enumerate(words)}
    merges = [("a", "b"), ("▁", "a"), ("Ġ", "ab")]
    split = pre_tokenizers.Split(Regex(r" ?\p{L}+|\s+(?!\S)"), "merged_with_next")
    for normalizer, steps in (
        (normalizers.NFKC(), [split, pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel()]),
        (normalizers.Replace(" ", "▁"), [pre_tokenizers.Split("▁", "removed", invert=True)]),
        (normalizers.Prepend("▁"), [pre_tokenizers.Metaspace()]),
    ):
        made = Tokenizer(
            models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
        )
        made.normalizer = normalizers.Sequence([normalizer])
        made.pre_tokenizer = pre_tokenizers.Sequence(steps)
        made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        made.add_tokens(
            [AddedToken("<x>", lstrip=True, rstrip=True), AddedToken("b1", single_word=True)]
        )
        yield (made.to_str() + "\0 ab a <x>  b1 é e\u0301 ﬁ 11 漢" * 4).encode()


def journal() -> Iterator[bytes]:
    lines = (ROOT / "tests/cli/format_2/run/journal.log").read_bytes().splitlines(keepends=True)
    yield b"".join(lines[:3])
    yield b"".join(line.partition(b" ")[2] for line in (*lines[:6], *lines[-3:]))
    yield b"".join([line.partition(b" ")[2] for line in lines if b"branches" in line][:1])


if __name__ == "__main__":
    for reader in (safetensors, gguf, tokenizer, journal):
        folder = Path(sys.argv[1], reader.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(reader()):
            (folder / f"seed-{index}").write_bytes(seed)
