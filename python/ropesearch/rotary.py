"""A rotary embedding for transformers that runs a candidate, start tokens included."""

from typing import Any, Literal, get_args

import torch

from ropesearch.gains import checksum, fold
from ropesearch.results import Candidate

ShortInputs = Literal["short_factors", "long_factors", "original"]
CosSin = tuple[torch.Tensor, torch.Tensor]
# These take one complex number for each pair, in place of cosines and sines.
COMPLEX = ("deepseek_v2", "llama4_text")


class SearchedRotary(torch.nn.Module):
    """Holds no tensor of its own, so casting the model cannot round a frequency."""

    def __init__(
        self,
        original: torch.nn.Module,
        candidate: Candidate,
        short: ShortInputs,
        as_complex: bool = False,
    ) -> None:
        super().__init__()
        self.original = original
        self.candidate = candidate
        self.short = short
        self.as_complex = as_complex

    def table(self, positions: torch.Tensor, factors: tuple[float, ...], start: int) -> CosSin:
        divisors = torch.tensor(factors, dtype=torch.float64, device=positions.device)
        pairs = torch.arange(len(factors), dtype=torch.float64, device=positions.device)
        plain = positions[..., None] * self.candidate.base ** (-pairs / len(factors))
        angles = torch.where(positions[..., None] < start, plain, plain / divisors)
        if not self.as_complex:
            angles = torch.cat((angles, angles), dim=-1)
        gain = self.candidate.attention_factor
        return gain * angles.cos(), gain * angles.sin()

    @torch.no_grad()
    def forward(
        self, x: torch.Tensor, position_ids: torch.Tensor, *layer_type: str
    ) -> CosSin | torch.Tensor:
        if layer_type == ("sliding_attention",):  # Gemma 3's local layers take no scaling.
            local: CosSin = self.original(x, position_ids, *layer_type)
            return local
        candidate = self.candidate
        short = long = self.table(position_ids, candidate.factors, candidate.start_tokens)
        if self.short == "original":
            own = self.original(x, position_ids, *layer_type)
            short = (own.real, own.imag) if self.as_complex else own
        elif self.short == "short_factors" and candidate.short_factors is not None:
            short = self.table(position_ids, candidate.short_factors, 0)
        is_long = (position_ids.amax(dim=-1) >= candidate.original_length)[:, None, None]
        cos, sin = (torch.where(is_long, *pair) for pair in zip(long, short, strict=True))
        if self.as_complex:
            return torch.complex(cos.float(), sin.float())
        return cos.to(x.dtype), sin.to(x.dtype)


def apply(model: Any, candidate: Candidate, short: ShortInputs = "short_factors") -> None:
    """Replaces the model's rotary embedding, and folds any head gains into its weights, once.

    `short` is what a row gets if its positions stay within the original length. "original" gives
    it the model's own embedding, which is LongRoPE2's mixed-window training.
    """
    if short not in get_args(ShortInputs):
        raise ValueError(f"short={short!r}: expected one of {get_args(ShortInputs)}")
    owners = [
        module
        for module in getattr(model.base_model, "language_model", model).modules()
        if isinstance(getattr(module, "rotary_emb", None), torch.nn.Module)
    ]
    if len(owners) != 1:
        raise ValueError(f"expected one rotary_emb in the model, and found {len(owners)}")
    current = owners[0].rotary_emb
    original = current.original if isinstance(current, SearchedRotary) else current
    config = model.config.get_text_config()
    settings = getattr(config, "rope_parameters", None) or vars(config)
    by_layer = "full_attention" in settings
    base = (settings["full_attention"] if by_layer else settings).get("rope_theta")
    pairs = len(original.get_buffer("full_attention_inv_freq" if by_layer else "inv_freq"))
    if (pairs, base) != (len(candidate.factors), candidate.base):
        raise ValueError(
            f"the candidate has {len(candidate.factors)} rotary pairs and base {candidate.base}, "
            f"but the model has {pairs} and {base}"
        )
    earlier = current.candidate if isinstance(current, SearchedRotary) else candidate
    if earlier.query_gains and checksum(earlier) != checksum(candidate):
        raise ValueError("the weights hold an earlier candidate's head gains; load the model anew")
    if candidate.query_gains:
        fold(model, owners[0].layers, candidate)
    owners[0].rotary_emb = SearchedRotary(original, candidate, short, config.model_type in COMPLEX)
