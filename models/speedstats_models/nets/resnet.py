"""ResNet v1.5 (the stride sits on the 3x3 convolution), with torchvision's `state_dict` keys."""

from collections import OrderedDict
from typing import Any

from speedstats_models.nets.layers import conv

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def resnet(nn: Any, depth: int, num_classes: int) -> Any:
    bottleneck = depth >= 50

    class Block(nn.Module):
        def __init__(self, inputs: int, width: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.conv1 = conv(nn, inputs, width, 1) if bottleneck else conv(nn, inputs, width, 3, stride)
            self.bn1 = nn.BatchNorm2d(width)
            self.conv2 = conv(nn, width, width, 3, stride if bottleneck else 1)
            self.bn2 = nn.BatchNorm2d(width)
            if bottleneck:
                self.conv3 = conv(nn, width, outputs, 1)
                self.bn3 = nn.BatchNorm2d(outputs)
            self.relu = nn.ReLU(inplace=True)
            self.downsample = None
            if stride != 1 or inputs != outputs:
                self.downsample = nn.Sequential(conv(nn, inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))

        def forward(self, x: Any) -> Any:
            shortcut = x if self.downsample is None else self.downsample(x)
            y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            if bottleneck:
                y = self.bn3(self.conv3(self.relu(y)))
            return self.relu(y + shortcut)

    layers = OrderedDict(
        conv1=conv(nn, 3, 64, 7, stride=2),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
    )
    channels = 64
    for stage, count in enumerate(BLOCKS_PER_STAGE[depth]):
        width = 64 * 2**stage
        outputs = 4 * width if bottleneck else width
        first = Block(channels, width, outputs, stride=2 if stage else 1)
        rest = [Block(outputs, width, outputs, stride=1) for _ in range(count - 1)]
        layers[f"layer{stage + 1}"] = nn.Sequential(first, *rest)
        channels = outputs
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, num_classes))
    return nn.Sequential(layers)
