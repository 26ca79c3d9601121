from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from . import _core
from ._core import Error, Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Parameter(Tensor):
    """A tensor that the module around it trains."""

    def __init__(self, values: ArrayLike, requires_grad: bool = True, device: str | None = None) -> None:
        super().__init__(values, requires_grad, device)


class Buffer(Tensor):
    """A tensor that the module around it saves and moves, but does not train."""


def _members(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, Module | Tensor]]:
    if isinstance(value, Module | Parameter | Buffer):
        yield name, value
    elif isinstance(value, list | tuple | dict) and depth < 4:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _members(f"{name}.{key}", item, depth + 1)


class Module:
    """A function with named tensors. Subclass it and define forward().

    The modules, Parameters and Buffers among its attributes belong to it, also those in lists and dictionaries. Their
    names are joined with dots, as in PyTorch, and `module["blocks.1.0.conv_dw.weight"]` looks one up.
    """

    # The library's layer. For a module that is written in Python it is an empty one, which holds only the mode.
    _layer: _core.Layer

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self._layer = _core.group([], [])
        return self

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self._layer.forward(*inputs, **options)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        output = self.forward(*inputs, **options)
        if isinstance(output, Tensor):
            self._layer.announce(output)
        return output

    def _members(self, outer: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module | Tensor]]:
        """Without any link back to a module around this one."""
        for name, value in list(vars(self).items()):
            yield from (each for each in _members(name, value) if not any(each[1] is m for m in (self, *outer)))

    def _whole(self, outer: tuple[Module, ...] = ()) -> _core.Layer:
        """One layer of the library that holds all that this module has at present."""
        layers, tensors = [("", self._layer)], []
        for name, member in self._members(outer):
            if isinstance(member, Module):
                layers.append((name, member._whole((self, *outer))))
            else:
                tensors.append((name, member, isinstance(member, Parameter)))
        return _core.group(layers, tensors) if len(layers) > 1 or tensors else self._layer

    def _named_modules(self, outer: tuple[Module, ...] = ()) -> dict[str, Module]:
        found = {name: wrap(layer) for name, layer in self._layer.layers()}
        for name, member in self._members(outer):
            if isinstance(member, Module):
                found[name] = member
                found |= {f"{name}.{inner}": each for inner, each in member._named_modules((self, *outer)).items()}
        return found

    def named_modules(self) -> dict[str, Module]:
        """All the modules inside this one."""
        return self._named_modules()

    def named_parameters(self) -> dict[str, Tensor]:
        """Frozen ones too. Filters are [out, height, width, in] here, unlike in state()."""
        return {name: tensor for name, tensor, is_parameter in self._whole().tensors() if is_parameter}

    def parameters(self) -> list[Tensor]:
        return list(self.named_parameters().values())

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"a module's parts are found by name, not by {type(name).__name__}")
        for own, tensor, _ in self._whole().tensors():
            if own == name:
                return tensor
        return self.named_modules()[name]

    def __getattr__(self, name: str) -> Any:
        """The parts of a layer of the library, such as `conv.weight` and `block.se`."""
        if not name.startswith("_") and not hasattr(type(self), name):
            for own, tensor, _ in self._layer.tensors():
                if own == name:
                    return tensor
            for own, layer in self._layer.layers():
                if own == name:
                    return wrap(layer)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A layer of the library would go on using its own part, and a plain tensor would silently drop out of state().
        part = None if name.startswith("_") or hasattr(type(self), name) else getattr(self, name, None)
        is_kept_tensor = isinstance(part, Parameter | Buffer) and not isinstance(value, Parameter | Buffer | None)
        if not is_kept_tensor and (part is None or name in vars(self)):
            object.__setattr__(self, name, value)
        elif isinstance(part, Tensor):
            part[...] = value.detach() if isinstance(part, Buffer) and isinstance(value, Tensor) else value
        else:
            raise AttributeError(
                f"{name} is built into this layer. Call the parts that you want from your own forward()"
            )

    def state(self) -> dict[str, NDArray[Any]]:
        """Copies of all parameters and buffers, with the names and layouts of PyTorch's state_dict()."""
        return {name: tensor.numpy() for name, tensor in self._whole().state().items()}

    def load_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Takes what state() or PyTorch's state_dict() gave. If a tensor is missing or misshapen, nothing changes."""
        whole = self._whole()
        whole.load_state({name: Tensor(state[name]) for name, _, _ in whole.tensors() if name in state})

    def to(self, device: str) -> Self:
        """Moves it to "cpu", "cuda", "cuda:N" or "auto". Do that before making its optimizer."""
        self._whole().to(device)
        return self

    @property
    def training(self) -> bool:
        """Whether dropout and batch statistics are on."""
        return self._layer.is_training

    def train(self, training: bool = True) -> Self:
        self._whole().train(bool(training))
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """A frozen module gets no gradients and behaves as in evaluation, whatever train() says."""
        self._whole().freeze(bool(frozen))
        return self

    def activations(self, x: ArrayLike, layers: str | Iterable[str] | None = None) -> dict[str, Tensor]:
        """Runs the module, and returns the outputs of these layers, or of all. The names are those of named_modules().

        Fused kernels store no activations, so plain ops take their place here. The results agree but for rounding.
        """
        known = self.named_modules()
        names = list(known) if layers is None else [layers] if isinstance(layers, str) else list(layers)
        if unknown := [name for name in names if name not in known]:
            raise _core.UsageError(f"there is no layer {unknown[0]}. named_modules() lists them")
        device = x.device if isinstance(x, Tensor) else next((each.device for each in self.parameters()), "cpu")
        outputs = _core.watch(lambda: self(x), device, [(name, known[name]._layer) for name in names])
        if layers is not None and (idle := [name for name in names if name not in outputs]):
            raise Error(f"{idle[0]} was not called by itself, so it has no output. Ask for a layer inside it")
        return {name: outputs[name] for name in names if name in outputs}

    def _kind(self) -> str:
        return self._layer.kind if type(self) is Module else type(self).__name__

    def __repr__(self) -> str:
        def line(module: Module) -> str:
            return f"{module._kind()}, {sum(each.size for each in module.parameters()):,} parameters"

        inside = self.named_modules()
        outermost = [name for name in inside if not any(name.startswith(f"{other}.") for other in inside)]
        return "\n  ".join([line(self), *(f"{name}: {line(inside[name])}" for name in outermost)])


def wrap(layer: _core.Layer) -> Module:
    module = Module()
    module._layer = layer
    return module
