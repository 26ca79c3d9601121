"""Writes the stubs of a package that has been built: python write_stubs.py build/python/effnet"""

import sys
from pathlib import Path

from nanobind.stubgen import StubGen


def main(package: Path) -> None:
    sys.path.insert(0, str(package.parent))
    from effnet import _core, _settings

    for value in vars(_core).values():  # exceptions give the package's name, which is for tracebacks
        if isinstance(value, type):
            value.__module__ = _core.__name__
    generator = StubGen(_core)
    generator.put(_core)
    # Inside Tensor, the name numpy is that of its method.
    stub = generator.get().replace("import numpy.typing", "from numpy.typing import ArrayLike")
    (package / "_core.pyi").write_text("# mypy: allow-any-generics\n" + stub.replace("numpy.typing.", ""))

    lines = ["from collections.abc import Iterable, Mapping", "from os import PathLike"]
    lines.append("from typing import Literal, TypedDict")
    for use in _core.KeyUse:
        lines += ["", f"class {use.name.title().replace('_', '')}(TypedDict, total=False):"]
        for key in _settings.keys_for(use).values():
            lines += [f"    {key.name}: {_settings.type_of(key)}", f"    {key.help!r}"]
    (package / "_keys.pyi").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
