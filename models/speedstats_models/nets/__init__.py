"""The shipped networks, written once against a framework's `nn` namespace (`torch.nn` or `oneflow.nn`)."""

from typing import Any

from speedstats_models.nets.mobilenet import mobilenet_v1, mobilenet_v2
from speedstats_models.nets.resnet import resnet


def build_net(name: str, nn: Any, num_classes: int = 1000) -> Any:
    """Build `resnet18` to `resnet152`, `mobilenet_v1` or `mobilenet_v2` from the layers of `nn`."""
    if name.startswith("resnet"):
        return resnet(nn, int(name.removeprefix("resnet")), num_classes)
    return {"mobilenet_v1": mobilenet_v1, "mobilenet_v2": mobilenet_v2}[name](nn, num_classes)
