"""mlx-lm, on its CPU backend."""

from pathlib import Path

import mlx.core as mx
from mlx.nn.losses import cross_entropy
from mlx_lm.utils import _get_classes, load_model

from hosts import Loaded


def without_weights(config):
    model, arguments = _get_classes(config)
    return type("Model", (model,), {"sanitize": lambda self, weights: weights}), arguments


def load(folder, length):
    options = {"lazy": True, "strict": False, "get_model_classes": without_weights}
    model, config = load_model(Path(folder), **options)
    layers = [getattr(one, "self_attn", None) or one.get("attention") for one in model.layers]
    attention = [one for one in layers if one and "rope" in one and one.get("use_rope", True)][-1]
    rope = attention.rope
    text = config.get("text_config", config)
    latent = "kv_lora_rank" in text
    head = text.get("qk_rope_head_dim") or text.get("global_head_dim") or text.get("head_dim")
    head = head or text["hidden_size"] // text["num_attention_heads"]
    width = getattr(rope, "dims", None) or getattr(rope, "dim", head)
    # DeepSeek's weights have adjacent pairs, whatever the module assumes.
    halves = not latent and not getattr(rope, "traditional", False)
    first = slice(0, width // 2) if halves else slice(0, width, 2)
    second = slice(width // 2, width) if halves else slice(1, width, 2)

    def tables(positions):
        """A pair (1, 0) becomes (cos, sin)."""
        heads = mx.zeros((1, 1, positions[-1] + 1, head))
        heads[..., first] = 1
        turned = rope(heads)[0, 0][mx.array(positions)]
        return turned[:, first].tolist(), turned[:, second].tolist()

    return Loaded(tables, attention.scale if latent else None)


def mean_loss(folder, length, ids):
    model, _ = load_model(Path(folder))
    model.set_dtype(mx.float32)
    return cross_entropy(model(mx.array([ids[:-1]]))[0], mx.array(ids[1:])).mean().item()
