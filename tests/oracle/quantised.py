"""Quantised copies of a model, each with a twin that holds the same weights expanded in fp32.

A format takes a weight, and gives its stored tensors by suffix and their values. The values come
from the format's own library where that runs on a CPU, and else from the codes before packing.
"""

import shutil
from functools import partial

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from models import edit_json
from safetensors.torch import load_file, save_file
from torch.nn.functional import pad
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

FP8 = torch.float8_e4m3fn
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def largest(weight, rows, cols):
    """The largest size in each block, times a random slack so that no two scales are alike."""
    sizes = torch.nn.functional.max_pool2d(weight.abs()[None], (rows, cols), ceil_mode=True)[0]
    return sizes * (1 + torch.rand(sizes.shape))


def spread(scales, rows, cols, shape):
    return scales.repeat_interleave(rows, 0).repeat_interleave(cols, 1)[: shape[0], : shape[1]]


def fp8(weight, block=None):
    if weight.ndim == 3:
        stored, values = zip(*(fp8(each, block) for each in weight), strict=True)
        return {key: torch.stack([x[key] for x in stored]) for key in stored[0]}, torch.stack(
            values
        )
    rows, cols = weight.shape
    sides = block or weight.shape
    scales = largest(weight, *sides) / 448
    codes = (weight / spread(scales, *sides, weight.shape)).to(FP8)
    # transformers takes only whole blocks.
    whole = pad(codes.float(), (0, -cols % sides[1], 0, -rows % sides[0])).to(FP8)
    values = Fp8Dequantize(None)._dequantize_one(whole, scales, torch.float32)[:rows, :cols]
    return {"": codes, "_scale_inv": scales if block else scales.squeeze()}, values


def to_fp4(values):
    codes = (values[..., None] - FP4).abs().argmin(-1)
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8), FP4[codes]


def mxfp4(stack):
    blocks = stack.unflatten(-1, (-1, 32))
    exponents = (blocks.abs().amax(-1) / 6).log2().ceil()
    codes, _ = to_fp4(blocks / exponents.exp2()[..., None])
    scales = (exponents + 127).to(torch.uint8)
    values = convert_moe_packed_tensors(codes, scales, dtype=torch.float32).transpose(1, 2)
    return {"_blocks": codes, "_scales": scales}, values


def modelopt_nvfp4(weight):
    overall = weight.abs().max() / (6 * 200)
    scales = (largest(weight, 1, 16) / 6 / overall).to(FP8)
    steps = spread(scales.float() * overall, 1, 16, weight.shape)
    codes, values = to_fp4(weight / steps)
    return {"": codes, "_scale": scales, "_scale_2": overall}, values * steps


def compressed(weight, form, settings, dtype=torch.float32, reorder=False):
    args = QuantizationArgs(**settings)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    sides = args.block_structure or (
        weight.shape[0] if args.strategy == "tensor" else 1,
        args.group_size or weight.shape[1],
    )
    most = {"int": 2 ** (args.num_bits - 1) - 1, "float": {4: 6, 8: 448}[args.num_bits]}
    scales = largest(weight, *sides) / most[settings["type"]]
    scales = (scales.flatten() if args.strategy == "tensor" else scales).to(dtype).float()
    given = {"weight": weight, "weight_scale": scales}
    if not args.symmetric:
        given["weight_zero_point"] = torch.randint(-3, 4, scales.shape, dtype=torch.int8)
    if form.startswith("nvfp4"):
        given["weight_global_scale"] = (400 / scales.max())[None]
        given["weight_scale"] = (scales * given["weight_global_scale"]).to(FP8).float()
    if form.startswith("mxfp4"):
        given["weight_scale"] = scales.log2().ceil().exp2()
    compressor = BaseCompressor.get_value_from_registry(form)
    stored = compressor.compress(given, scheme)
    values = compressor.decompress(stored, scheme)["weight"].float()
    if form.startswith("nvfp4"):  # `decompress` rounds to bf16.
        codes = unpack_fp4_from_uint8(stored["weight_packed"], *weight.shape).float()
        overall = stored["weight_global_scale"]
        values = dequantize(codes, stored["weight_scale"].float(), args=args, global_scale=overall)
    elif not form.startswith("mxfp4"):
        stored["weight_scale"] = scales.to(dtype)
    if reorder:  # As the releases that had `actorder: group` stored it.
        order = torch.randperm(weight.shape[1])
        codes = unpack_from_int32(stored["weight_packed"], args.num_bits, weight.shape)
        stored["weight_packed"] = pack_to_int32(codes[:, order], args.num_bits)
        stored["weight_g_idx"] = (order // args.group_size).int()
        values = values[:, order]
    return {name.removeprefix("weight"): tensor for name, tensor in stored.items()}, values


def words(codes, bits, order=None):
    """Packs each row into int32s, whose lowest bits hold the element order[0]."""
    each = 32 // bits
    runs = pad(codes, (0, -codes.shape[1] % each)).unflatten(1, (-1, each))
    total = sum(runs[..., at] << bits * i for i, at in enumerate(order or range(each)))
    return (total - (total >= 2**31) * 2**32).int()


def by_groups(weight, bits, size, reorder=False):
    """Codes as [inputs, outputs], zero points and scales as [groups, outputs], and the values."""
    inputs, middle = weight.shape[1], 2 ** (bits - 1)
    size = inputs if size == -1 else size
    groups = (torch.randperm(inputs) if reorder else torch.arange(inputs)) // size
    scales = (largest(weight, 1, size).T / middle).half()
    zeros = torch.randint(middle - 3, middle + 4, scales.shape)
    codes = (weight.T / scales[groups] + zeros[groups]).round().clamp(0, 2 * middle - 1).long()
    return codes, zeros, scales, groups, ((codes - zeros[groups]) * scales[groups].float()).T


def awq(weight, bits, group_size):
    codes, zeros, scales, _, values = by_groups(weight, bits, group_size)
    order = {4: (0, 2, 4, 6, 1, 3, 5, 7), 8: (0, 2, 1, 3)}[bits]
    packed = {".qweight": words(codes, bits, order), ".qzeros": words(zeros, bits, order)}
    return packed | {".scales": scales}, values


def gptq(weight, bits, group_size, desc_act=False, checkpoint_format="gptq"):
    codes, zeros, scales, groups, values = by_groups(weight, bits, group_size, desc_act)
    lowered = zeros - int(checkpoint_format == "gptq")
    packed = {".qweight": words(codes.T, bits).T, ".qzeros": words(lowered, bits)}
    return packed | {".scales": scales, ".g_idx": groups.int()}, values


def by_method(method, **settings):
    return partial(method, **settings), {"quant_method": method.__name__} | settings


def in_groups(form, kind, bits, strategy, dtype=torch.float32, reorder=False, **others):
    settings = {"type": kind, "num_bits": bits, "strategy": strategy} | others
    config = {"format": form, "config_groups": {"group_0": {"weights": settings}}}
    method = partial(compressed, form=form, settings=settings, dtype=dtype, reorder=reorder)
    return method, {"quant_method": "compressed-tensors"} | config


def fp8_blocks(*block):
    return partial(fp8, block=block), {"quant_method": "fp8", "weight_block_size": block}


PACKED = ("pack-quantized", "int")
# By name: the format, and its quantization_config.
FORMATS = {
    "fp8-partial-blocks": fp8_blocks(24, 40),
    "fp8-head-blocks": fp8_blocks(16, 16),
    "fp8-tensor": (fp8, {"quant_method": "fp8"}),
    "ct-fp8-tensor": in_groups("float-quantized", "float", 8, "tensor"),
    "ct-fp8-channel": in_groups("float-quantized", "float", 8, "channel", torch.bfloat16),
    "ct-fp8-block": in_groups("float-quantized", "float", 8, "block", block_structure=[16, 32]),
    "ct-int8-channel": in_groups("int-quantized", "int", 8, "channel"),
    "ct-int8-zeros": in_groups("int-quantized", "int", 8, "group", group_size=8, symmetric=False),
    "ct-int4": in_groups(*PACKED, 4, "group", torch.float16, group_size=16),
    "ct-int4-zeros": in_groups(*PACKED, 4, "group", group_size=32, symmetric=False),
    "ct-int4-reordered": in_groups(*PACKED, 4, "group", reorder=True, group_size=16),
    "ct-packed-int8-zeros": in_groups(*PACKED, 8, "channel", symmetric=False),
    "ct-nvfp4": in_groups("nvfp4-pack-quantized", "float", 4, "tensor_group", group_size=16),
    "ct-mxfp4": in_groups("mxfp4-pack-quantized", "float", 4, "group", group_size=32),
    "modelopt-nvfp4": (modelopt_nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
    "awq": by_method(awq, bits=4, group_size=16),
    "awq-8": by_method(awq, bits=8, group_size=32),
    "gptq": by_method(gptq, bits=4, group_size=16),
    "gptq-reordered": by_method(gptq, bits=4, group_size=16, desc_act=True),
    "gptq-v2": by_method(gptq, bits=4, group_size=32, checkpoint_format="gptq_v2"),
    "gptq-8-channel": by_method(gptq, bits=8, group_size=-1),
    "mxfp4": (mxfp4, {"quant_method": "mxfp4"}),
}


def stack_experts(tensors):
    """As transformers 5 holds them: all of a layer's in two tensors."""
    for first in [name for name in tensors if name.endswith("experts.0.up_proj.weight")]:
        prefix = first.removesuffix("0.up_proj.weight")
        count = sum(name.startswith(prefix) for name in tensors) // 3
        gate, up, down = (
            torch.stack([tensors.pop(f"{prefix}{e}.{part}_proj.weight") for e in range(count)])
            for part in ("gate", "up", "down")
        )
        tensors |= {prefix + "gate_up_proj": torch.cat([gate, up], 1), prefix + "down_proj": down}


def save(tensors, folder):
    own = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(own, folder / "model.safetensors", {"format": "pt"})


def quantise(model, out, form, stacks=False):
    """Quantises every matrix, or else only the experts' stacks. Gives that model and its twin."""
    torch.manual_seed(2)
    method, config = FORMATS[form]
    tensors = load_file(model / "model.safetensors")
    if stacks:
        stack_experts(tensors)
    stored, expanded = dict(tensors), dict(tensors)
    for name, weight in tensors.items():
        if weight.ndim == (3 if stacks else 2):
            parts, expanded[name] = method(stored.pop(name))
            module = name.removesuffix(".weight")
            stored |= {(module if key[:1] == "." else name) + key: parts[key] for key in parts}
    assert stored.keys() != tensors.keys()
    folders = [shutil.copytree(model, out / name) for name in ("quantised", "expanded")]
    save(stored, folders[0])
    save(expanded, folders[1])
    edit_json(folders[0] / "config.json", quantization_config=config)
    return folders
