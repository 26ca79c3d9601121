from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from . import _core
from ._core import Error, Tensor


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """Records no ops on this thread, which saves memory and lets blocks run folded. Also a decorator: @no_grad()."""
    before = _core.set_grad_enabled(False)
    try:
        yield
    finally:
        _core.set_grad_enabled(before)


def _as_tensor(values: Any, device: str) -> Tensor:
    return values if isinstance(values, Tensor) else Tensor(values, device=device)


class CustomOp:
    """What custom_op() makes."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        functools.update_wrapper(self, forward)
        self._name = getattr(forward, "__name__", "custom op")
        self._forward = forward
        self._backward: Callable[..., Any] | None = None

    def backward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Sets function(grad, output, *inputs, **options), which returns a gradient or None for each input."""
        self._backward = function
        return function

    def __call__(self, *values: Any, **options: Any) -> Tensor:
        device = next((each.device for each in values if isinstance(each, Tensor)), "cpu")
        inputs = [_as_tensor(each, device) for each in values]
        plain = [each.detach() for each in inputs]
        with no_grad():
            output = _as_tensor(self._forward(*plain, **options), device).detach()

        def gradients(grad: Tensor) -> list[Tensor | None]:
            if self._backward is None:
                raise Error(f"{self._name} has no gradient. Give it one with @{self._name}.backward")
            given = self._backward(grad, output, *plain, **options)
            listed = given if isinstance(given, tuple | list) else [given]
            if given is None or len(listed) != len(plain):
                raise Error(f"{self._name}: its backward must return a gradient for each of {len(plain)} inputs")
            return [None if each is None else _as_tensor(each, device) for each in listed]

        return _core.record(self._name, output, inputs, gradients)


def custom_op(forward: Callable[..., Any]) -> CustomOp:
    """Makes an op with a gradient of your own. A function made of ops needs none.

        @effnet.custom_op
        def softplus(x):
            return numpy.logaddexp(0, x.numpy())

        @softplus.backward
        def softplus_backward(grad, output, x):
            return grad * effnet.sigmoid(x)

    Both may return tensors or arrays. Positional arguments are tensors, and keywords are passed on as they are.
    """
    return CustomOp(forward)
