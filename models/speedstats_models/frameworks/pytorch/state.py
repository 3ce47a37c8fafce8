"""Moves a model's state to and from the NumPy archives that a case's workers share."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from speedstats_models.frameworks.archives import Array, save_arrays, shared_weights


def as_arrays(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors}


def save_tensors(file: Path, tensors: Mapping[str, Tensor]) -> None:
    save_arrays(file, as_arrays(tensors.items()))


def model_state(model: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in model.state_dict().items() if isinstance(value, Tensor)}


def load_shared(model: nn.Module, file: Path) -> None:
    own = model_state(model)
    with torch.no_grad():
        for name, _, value in shared_weights(own, file):
            own[name].copy_(torch.from_numpy(value))
