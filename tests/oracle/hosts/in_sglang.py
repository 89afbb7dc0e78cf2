"""SGLang's own config, registry and model classes. Its kernels need a GPU, so no layer is run."""

import functools
import tempfile

from hosts import torch_models
from hosts.stand_ins import stand_in_for

stand_in_for(
    "aiohttp blake3 compressed_tensors dill fastapi jsonschema meteorjson openai "
    "partial_json_parser pybase64 referencing sentencepiece torchvision tvm_ffi uvicorn vllm zmq"
)


@functools.cache
def start():
    from sglang.srt import distributed, runtime_context
    from sglang.srt.layers.rotary_embedding import factory
    from sglang.srt.platforms import current_platform
    from sglang.srt.server_args import ServerArgs

    # Tables are then built as for a GPU, but in main memory.
    type(current_platform).get_device = lambda *arguments: "cpu"
    factory.get_rope_cpu = lambda *arguments: factory.get_rope(*arguments[:8])
    options = ServerArgs(model_path="dummy", device="cpu")
    options.resolve_once()
    runtime_context.publish(options, role="scheduler", ranks=runtime_context.SpawnRanks(0))
    store = tempfile.TemporaryDirectory()
    distributed.init_distributed_environment(1, 0, f"file://{store.name}/store", 0, "gloo")
    distributed.initialize_model_parallel()
    return store


def load(folder, length):
    start()
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.layers.rotary_embedding import factory
    from sglang.srt.model_executor.model_runner_components import load_model_utils
    from sglang.srt.model_loader.loader import _initialize_model

    config = ModelConfig(folder, dtype="float32", trust_remote_code=False)
    factory._ROPE_DICT.clear()
    model = _initialize_model(config, LoadConfig())
    load_model_utils.reserve_rope_cache_for_long_sequences(model, config)
    return torch_models.examine(model, config.context_len)


def mean_loss(folder, length, ids):
    return torch_models.mean_loss(folder, ids, load(folder, length))
