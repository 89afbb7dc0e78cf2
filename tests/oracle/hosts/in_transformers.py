"""transformers 5 or 4, whichever is first on the path."""

import transformers

from hosts import torch_models


def load(folder, length):
    config = transformers.AutoConfig.from_pretrained(folder)
    return torch_models.examine(getattr(transformers, config.architectures[0])(config))


def mean_loss(folder, length, ids):
    return torch_models.mean_loss(folder, ids)
