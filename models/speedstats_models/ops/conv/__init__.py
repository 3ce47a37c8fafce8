"""Channels-last convolution and max pooling on this project's CPU kernels. Elsewhere they are torch's."""

from speedstats_models.ops.conv.modules import Conv2d, MaxPool2d

__all__ = ["Conv2d", "MaxPool2d"]
