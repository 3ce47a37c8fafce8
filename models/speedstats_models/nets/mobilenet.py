"""MobileNet V1 and V2. V2 has torchvision's `state_dict` keys."""

from collections import OrderedDict
from typing import Any

from speedstats_models.nets.layers import conv

# (output channels, stride) of each depthwise-separable block
V1_BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))
# (expansion, output channels, blocks, first stride) of each stage
V2_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


def mobilenet_v1(nn: Any, num_classes: int) -> Any:
    features = [_unit(nn, nn.ReLU, 3, 32, 3, stride=2)]
    channels = 32
    for outputs, stride in V1_BLOCKS:
        depthwise = _unit(nn, nn.ReLU, channels, channels, 3, stride, groups=channels)
        features.append(nn.Sequential(depthwise, _unit(nn, nn.ReLU, channels, outputs, 1)))
        channels = outputs
    return _classifier(nn, features, nn.Linear(channels, num_classes))


def mobilenet_v2(nn: Any, num_classes: int) -> Any:
    class InvertedResidual(nn.Module):
        def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
            super().__init__()
            hidden = inputs * expansion
            self.residual = stride == 1 and inputs == outputs
            self.conv = nn.Sequential(
                *([_unit(nn, nn.ReLU6, inputs, hidden, 1)] if expansion > 1 else []),
                _unit(nn, nn.ReLU6, hidden, hidden, 3, stride, groups=hidden),
                conv(nn, hidden, outputs, 1),
                nn.BatchNorm2d(outputs),
            )

        def forward(self, x: Any) -> Any:
            return self.conv(x) + x if self.residual else self.conv(x)

    features = [_unit(nn, nn.ReLU6, 3, 32, 3, stride=2)]
    channels = 32
    for expansion, outputs, count, stride in V2_STAGES:
        for index in range(count):
            features.append(InvertedResidual(channels, outputs, 1 if index else stride, expansion))
            channels = outputs
    features.append(_unit(nn, nn.ReLU6, channels, 1280, 1))
    return _classifier(nn, features, nn.Sequential(nn.Dropout(0.2), nn.Linear(1280, num_classes)))


def _unit(nn: Any, activation: Any, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    layer = conv(nn, inputs, outputs, kernel, stride, groups)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation(inplace=True))


def _classifier(nn: Any, features: list[Any], head: Any) -> Any:
    return nn.Sequential(
        OrderedDict(
            features=nn.Sequential(*features), pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), classifier=head
        )
    )
