"""Keyword arguments as recipe keys. The library declares, parses and checks them; here they only become its text."""

from __future__ import annotations

import functools
import inspect
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from . import _core
from ._core import KeyUse, UsageError

PathName: TypeAlias = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])


def path_text(path: PathName | None) -> str:
    """Empty for None. A leading ~ is the home folder, as a shell would have it."""
    return "" if path is None else os.path.expanduser(os.fsdecode(path))


def is_path(value: object) -> bool:
    return isinstance(value, str) or hasattr(value, "__fspath__")


def is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not is_path(value) and getattr(value, "ndim", 1) > 0


@functools.cache
def keys_for(use: KeyUse) -> dict[str, _core.Key]:
    return {key.name: key for key in _core.keys_for(use)}


def item_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return path_text(value)
    return os.fsdecode(value) if isinstance(value, bytes) else str(value)


def value_text(key: _core.Key, value: Any) -> str:
    """As the key's flag would spell it. NumPy's scalars print as Python's own do."""
    if isinstance(value, bytes) or not is_several(value):
        if key.name in ("weights", "image_root"):
            return path_text(item_text(value))
        return item_text(value).lower() if key.kind == "bool" else item_text(value)
    if key.kind not in ("ints", "strs"):
        raise UsageError(f"{key.name} takes one value, not {value!r}")
    if isinstance(value, Mapping):
        value = [f"{name}={given}" for name, given in value.items()]
    items = [item_text(item) for item in (sorted(value) if isinstance(value, set | frozenset) else value)]
    return json.dumps(items, ensure_ascii=False) if key.kind == "strs" else f"[{', '.join(items)}]"


def texts_of(settings: Mapping[str, Any], use: KeyUse, function: str) -> dict[str, str]:
    texts = {}
    for name, value in settings.items():
        key = _core.key_named(name)
        if key.name not in keys_for(use):
            raise UsageError(f"{function} does not take {name}. Its settings are {', '.join(keys_for(use))}")
        if value is not None:
            texts[key.name] = value_text(key, value)
        elif key.name == "weights" or "none" in key.choices:
            raise UsageError(f'{name}=None could mean "none" or the default. Pass "none", or leave it out')
    return texts


def given(settings: Mapping[str, Any], use: KeyUse, function: str, recipe: PathName | None = None) -> _core.GivenKeys:
    return _core.GivenKeys(path_text(recipe), texts_of(settings, use, f"{function}()"))


def type_of(key: _core.Key) -> str:
    if key.choices:
        return f"Literal{key.choices!r}"
    return {
        "str": "str | PathLike[str] | None",
        "ints": "int | Iterable[int] | None",
        "strs": "str | Iterable[str] | Mapping[str, str] | None",
    }.get(key.kind, f"{key.kind} | None")


def takes(use: KeyUse) -> Callable[[Function], Function]:
    """Spells out a function's **settings in its signature and its docstring, for help() and for completion."""

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        lines, group = [inspect.cleandoc(function.__doc__ or "")], ""
        for key in keys_for(use).values():
            default = json.loads(key.default)
            parameters.append(inspect.Parameter(key.name, inspect.Parameter.KEYWORD_ONLY, default=default))
            if key.group != group:
                group = key.group
                lines += ["", f"{group}:"]
            choices = f" ({', '.join(key.choices)})" if key.choices else ""
            lines.append(f"    {key.name}: {key.help}{choices}")
        function.__doc__ = "\n".join(lines)
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return describe
