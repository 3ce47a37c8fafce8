"""Moves a model's state to and from the NumPy archives that a case's workers share."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speedstats_models.contract.errors import MismatchError


def save_tensors(file: Path, tensors: Mapping[str, Tensor]) -> None:
    arrays: dict[str, Any] = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    np.savez(file, **arrays)


def read_tensors(file: Path) -> dict[str, Tensor]:
    with np.load(file) as archive:
        return {name: torch.from_numpy(array) for name, array in archive.items()}


def model_state(model: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in model.state_dict().items() if isinstance(value, Tensor)}


def load_shared(model: nn.Module, file: Path) -> dict[str, str]:
    """Give the model the shared weights. Returns the shared name of each of its tensors."""
    own = model_state(model)
    names = {}
    with np.load(file) as archive, torch.no_grad():
        for name, shared in _pair(list(own), archive.files):
            value = torch.from_numpy(archive[shared])
            if value.shape != own[name].shape:
                raise _other_model(f"{name} has shape {list(own[name].shape)}, the baseline's {list(value.shape)}")
            own[name].copy_(value)
            names[name] = shared
    return names


def _pair(own: list[str], shared: list[str]) -> Iterator[tuple[str, str]]:
    """By name; or in order, where a wrapper or a renaming has changed the names."""
    if set(own) == set(shared):
        return zip(own, own, strict=True)
    if len(own) != len(shared):
        odd = next(name for name in own + shared if (name in own) != (name in shared))
        raise _other_model(f"only one side has {odd} ({len(own)} tensors against the baseline's {len(shared)})")
    return zip(own, shared, strict=True)


def _other_model(difference: str) -> MismatchError:
    return MismatchError(f"not the baseline's model: {difference}. If that is meant, say `numerics: skip`")
