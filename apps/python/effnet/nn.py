"""Modules: the library's layers, and the base class for your own.

Images and activations are [batch, height, width, channels]. Padding is "symmetric" (kernel // 2 on every side), "same"
(as in TensorFlow) or "none".
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

from . import _core
from ._module import Buffer, Module, Parameter, wrap

__all__ = [
    "BatchNorm",
    "Buffer",
    "Conv2d",
    "DepthwiseConv2d",
    "Dropout",
    "FusedMBConv",
    "Linear",
    "MBConv",
    "Module",
    "Network",
    "Parameter",
    "Sequential",
    "SqueezeExcite",
    "StochasticDepth",
]

Padding: TypeAlias = Literal["symmetric", "same", "none"]
Activation: TypeAlias = Literal["silu", "relu", "relu6"]
Kernel: TypeAlias = int | tuple[int, int]


class Sequential(Module):
    """Runs modules and plain functions in turn. They are named 0, 1, ..."""

    def __init__(self, *steps: Callable[[Any], Any]) -> None:
        if not all(map(callable, steps)):
            raise TypeError("the steps are modules or functions. Unpack a list with Sequential(*steps)")
        self._steps = list(steps)

    def forward(self, x: Any) -> Any:
        for step in self._steps:
            x = step(x)
        return x

    def _members(self, outer: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module | _core.Tensor]]:
        return ((name.removeprefix("_steps."), member) for name, member in super()._members(outer))

    def __getitem__(self, key: str | int | slice) -> Any:
        if isinstance(key, str):
            return super().__getitem__(key)
        return Sequential(*self._steps[key]) if isinstance(key, slice) else self._steps[key]

    def __len__(self) -> int:
        return len(self._steps)


class Linear(Module):
    """x @ weight.T + bias, over the last axis."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        self._layer = _core.linear_layer(inputs, outputs, bias)


class Conv2d(Module):
    """A convolution. It has no bias by default, since that is of no use before a batch norm."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Kernel = 1,
        stride: int = 1,
        *,
        padding: Padding = "symmetric",
        bias: bool = False,
    ) -> None:
        self._layer = _core.conv2d_layer(inputs, outputs, kernel, stride, padding, bias)


class DepthwiseConv2d(Module):
    """A convolution in which every channel has its own filter."""

    def __init__(self, channels: int, kernel: Kernel = 3, stride: int = 1, *, padding: Padding = "symmetric") -> None:
        self._layer = _core.depthwise_layer(channels, kernel, stride, padding)


class BatchNorm(Module):
    """Over the last axis. `momentum` is the weight of each new batch in the running averages."""

    def __init__(self, channels: int, *, epsilon: float = 1e-5, momentum: float = 0.1) -> None:
        self._layer = _core.batch_norm_layer(channels, epsilon, momentum)


class Dropout(Module):
    """In training it zeroes values at random, and scales the rest so that their mean stays the same."""

    def __init__(self, rate: float) -> None:
        self._layer = _core.dropout_layer(rate)


class StochasticDepth(Module):
    """Dropout of whole samples, for a residual branch."""

    def __init__(self, rate: float) -> None:
        self._layer = _core.stochastic_depth_layer(rate)


class SqueezeExcite(Module):
    """Lets the whole image decide how much of each channel passes, through `squeezed` hidden values."""

    def __init__(self, channels: int, squeezed: int, *, activation: Activation = "silu") -> None:
        self._layer = _core.squeeze_excite_layer(channels, squeezed, activation)


class MBConv(Module):
    """EfficientNet's block: expand, depthwise convolution, squeeze-excite, project, and add x if the shape allows.

    An expansion of 1 leaves the first out, and a squeeze_ratio of 0 the third. `drop_rate` is of stochastic depth.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        expansion: int = 6,
        kernel: int = 3,
        stride: int = 1,
        padding: Literal["symmetric", "same"] = "symmetric",
        epsilon: float = 1e-5,
        drop_rate: float = 0,
        activation: Activation = "silu",
        squeeze_ratio: float = 0.25,
    ) -> None:
        self._layer = _core.mbconv_layer(
            inputs, outputs, expansion, kernel, stride, padding, epsilon, drop_rate, activation, squeeze_ratio
        )


class FusedMBConv(Module):
    """EfficientNetV2's early block: one full convolution in place of MBConv's expand and depthwise layers."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        expansion: int = 4,
        kernel: int = 3,
        stride: int = 1,
        padding: Literal["symmetric", "same"] = "symmetric",
        epsilon: float = 1e-5,
        drop_rate: float = 0,
        activation: Activation = "silu",
    ) -> None:
        self._layer = _core.fused_mbconv_layer(
            inputs, outputs, expansion, kernel, stride, padding, epsilon, drop_rate, activation
        )


class Network(Module):
    """A model's whole network, from `Model.network`: network(x) is head(backbone(x))."""

    def __init__(self, layer: _core.Layer) -> None:
        self._layer = layer

    @property
    def backbone(self) -> Module:
        """From images to the last feature maps."""
        return wrap(self._layer.backbone())

    @property
    def head(self) -> Module:
        """From those to logits."""
        return wrap(self._layer.head())

    @property
    def blocks(self) -> tuple[Module, ...]:
        """The backbone's parts that have weights, in order. An EfficientNet is exactly these, from its stem on."""
        return tuple(wrap(block) for block in self._layer.blocks())
