"""vLLM's own config, registry and model classes. Its kernels need a GPU, so no layer is run."""

import bisect
import functools
import tempfile

from hosts import torch_models
from hosts.stand_ins import stand_in_for

stand_in_for(
    "aiohttp cbor2 compressed_tensors llguidance openai openai_harmony prometheus_client "
    "torchvision uvloop xgrammar zmq"
)


@functools.cache
def start():
    from vllm import distributed
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.models import registry
    from vllm.platforms import current_platform
    from vllm.transformers_utils import config as config_reader

    platform = type(current_platform)
    # These ask for kernels. A second process would lack the stand-ins.
    platform.check_and_update_config = classmethod(lambda *arguments: None)
    # A config that fails would be read again, after a pause.
    config_reader.with_retry = lambda read, *arguments, **options: read()
    registry._run_in_subprocess = lambda inspect: inspect()
    store = tempfile.TemporaryDirectory()
    with set_current_vllm_config(VllmConfig()):
        distributed.init_distributed_environment(1, 0, f"file://{store.name}/store", 0, "gloo")
        distributed.ensure_model_parallel_initialized(1, 1)
    return store


def load(folder, length):
    start()
    from vllm.config import ModelConfig, VllmConfig
    from vllm.model_executor.layers import rotary_embedding
    from vllm.model_executor.model_loader.utils import initialize_model

    def refuses(asked):
        try:
            config.get_and_verify_max_len(asked)
        except ValueError:
            return True
        return False

    config = ModelConfig(
        folder,
        skip_tokenizer_init=True,
        dtype="float32",
        enforce_eager=True,
        language_model_only=True,
    )
    longest = bisect.bisect(range(1, 2**31), False, key=refuses)
    config.max_model_len = min(length, longest)
    rotary_embedding._ROPE_DICT.clear()
    model = initialize_model(VllmConfig(model_config=config))
    return torch_models.examine(model, longest)


def mean_loss(folder, length, ids):
    return torch_models.mean_loss(folder, ids, load(folder, length))
