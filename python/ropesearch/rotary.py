"""A rotary embedding for transformers that runs a candidate, start tokens included."""

from typing import Any, Literal

import torch

from ropesearch.batches import last_positions
from ropesearch.config import by_layer, rope_of
from ropesearch.results import Candidate

ShortInputs = Literal["short_factors", "long_factors", "original"]
CosSin = tuple[torch.Tensor, torch.Tensor]
# These take one complex number for each pair, in place of cosines and sines.
COMPLEX = ("deepseek_v2", "llama4_text")
STILL_FACTOR = 1e20  # Of a pair that does not turn.


class SearchedRotary(torch.nn.Module):
    """Holds no tensor of its own, so casting the model cannot round a frequency."""

    def __init__(self, original: Any, candidate: Candidate, short: ShortInputs) -> None:
        super().__init__()
        self.original = original
        self.candidate = candidate
        self.short = short
        self.as_complex = original.config.model_type in COMPLEX
        self.original_switches = rope_of(original.config).get("rope_type") in (
            "longrope",
            "dynamic",
        )

    def switches(self) -> bool:
        """Whether short sequences are rotated otherwise than long ones."""
        if self.short != "short_factors":
            return self.short == "original"
        lists = self.candidate.short_factors, self.candidate.factors
        return lists[0] is not None and (lists[0] != lists[1] or self.candidate.start_tokens > 0)

    def short_scaling(self) -> tuple[tuple[float, ...], float]:
        """The factors and the attention factor of the shortest sequences."""
        candidate = self.candidate
        if self.short != "original":
            own_list = candidate.short_factors if self.short == "short_factors" else None
            return own_list or candidate.factors, candidate.attention_factor
        prefix = "full_attention_" if by_layer(self.original.config) else ""
        with torch.device("cpu"):  # The model's own buffer may be rounded, or on no device.
            fresh = type(self.original)(config=self.original.config)
        frequencies = getattr(fresh, f"{prefix}inv_freq").tolist()
        factors = tuple(
            float(f"{candidate.base ** (-pair / len(frequencies)) / frequency:.6g}")
            if frequency > 0
            else STILL_FACTOR
            for pair, frequency in enumerate(frequencies)
        )
        return factors, getattr(fresh, f"{prefix}attention_scaling")

    def table(self, positions: torch.Tensor, factors: tuple[float, ...], start: int) -> CosSin:
        divisors = torch.tensor(factors, dtype=torch.float64, device=positions.device)
        pairs = torch.arange(len(factors), dtype=torch.float64, device=positions.device)
        plain = positions[..., None] * self.candidate.base ** (-pairs / len(factors))
        unscaled = (positions[..., None] < start) & (divisors < STILL_FACTOR / 1e4)
        angles = torch.where(unscaled, plain, plain / divisors)
        model_type = self.original.config.model_type
        if model_type == "cohere":
            angles = angles.repeat_interleave(2, dim=-1)
        elif not self.as_complex and model_type != "gpt_oss":
            angles = torch.cat((angles, angles), dim=-1)
        gain = self.candidate.attention_factor
        return gain * angles.cos(), gain * angles.sin()

    def own_table(self, x: torch.Tensor, positions: torch.Tensor, *layer_type: str) -> CosSin:
        own = self.original(x, positions, *layer_type)
        return (own.real, own.imag) if self.as_complex else (own[0], own[1])

    @torch.no_grad()
    def forward(
        self, x: torch.Tensor, position_ids: torch.Tensor, *layer_type: str
    ) -> CosSin | torch.Tensor:
        if layer_type == ("sliding_attention",):  # Gemma's local layers take no scaling.
            return self.own_table(x, position_ids, *layer_type)
        if position_ids.ndim == 3:  # Multimodal RoPE, whose sections agree on text.
            position_ids = position_ids[0]
        candidate = self.candidate
        last = last_positions(position_ids)
        is_long = last >= candidate.original_length
        short = long = self.table(position_ids, candidate.factors, candidate.start_tokens)
        if self.short == "original" and self.original_switches:
            # It goes by the highest position of a call, so each length has a call of its own.
            short = long[0].clone(), long[1].clone()
            for end in set(last[~is_long].tolist()):
                chosen = last == end
                own = self.own_table(x, position_ids[chosen][None], *layer_type)
                for whole, part in zip(short, own, strict=True):
                    whole[chosen] = part[0].to(whole)
        elif self.short == "original":
            short = self.own_table(x, position_ids, *layer_type)
        elif self.short == "short_factors" and candidate.short_factors is not None:
            short = self.table(position_ids, candidate.short_factors, 0)
        cos, sin = (
            torch.where(is_long[..., None], *pair) for pair in zip(long, short, strict=True)
        )
        if self.as_complex:
            return torch.complex(cos.float(), sin.float())
        return cos.to(x.dtype), sin.to(x.dtype)
