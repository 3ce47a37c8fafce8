"""A model whose gradients are its inputs, to check an optimizer and a schedule apart from any network."""

from typing import Any

WIDTH = 64


def probe_net(framework: Any) -> Any:
    """`framework` is the module `torch` or `oneflow`. Inputs have the shape [batch, 3, WIDTH]."""
    nn = framework.nn

    class Probe(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            # The names appear in messages. The first moves by weight decay alone; the last shows momentum running out.
            self.zero_gradient = nn.Parameter(1 + framework.arange(WIDTH).float() / WIDTH)
            self.random_gradient = nn.Parameter(framework.zeros(WIDTH))
            self.interrupted_gradient = nn.Parameter(framework.zeros(WIDTH))

        def forward(self, gradients: Any) -> Any:
            return gradients * framework.stack([self.zero_gradient, self.random_gradient, self.interrupted_gradient])

    return Probe()


def probe_loss(output: Any, _labels: Any) -> Any:
    """A mean over the batch, so that it is the same when ranks put their batches together."""
    return output.sum() / output.shape[0]
