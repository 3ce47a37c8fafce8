"""Builds the model that a workload names."""

from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import nn

from speedstats_models.contract.errors import WorkloadError
from speedstats_models.contract.job import MODEL_LIBRARIES, NETS, Job, model_source
from speedstats_models.nets import build_net
from speedstats_models.user_code import load_factory


def build_model(job: Job) -> nn.Module:
    """The job's model as its author wrote it: on the CPU, in float32, not yet fused."""
    source = model_source(job)
    classes = {} if job.model.num_classes is None else {"num_classes": job.model.num_classes}
    library, _, name = source.partition(":")
    if source in NETS:
        model = build_net(source, nn, **classes)
    elif library in MODEL_LIBRARIES:
        model = _from_library(library, name, classes)
    else:
        model = load_factory(source)()
    if not isinstance(model, nn.Module):
        raise WorkloadError(f"{source} returned {type(model).__name__}, not a torch.nn.Module")
    return model.to(torch.get_default_device(), torch.float32).train(job.model.backward)


def _from_library(library: str, name: str, classes: dict[str, int]) -> object:
    if not find_spec(library):
        raise WorkloadError(f"{library}:{name} needs {library}: pip install {library}")
    zoo = import_module("torchvision.models" if library == "torchvision" else library)
    known = zoo.list_models()
    if name.partition(".")[0].lower() not in known:
        nearest = get_close_matches(name, known, n=1, cutoff=0)[0]
        raise WorkloadError(f"{library} has no model `{name}`; the nearest is `{nearest}`")
    return (zoo.get_model if library == "torchvision" else zoo.create_model)(name.lower(), **classes)
