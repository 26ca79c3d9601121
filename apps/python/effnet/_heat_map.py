from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import UsageError
from ._settings import PathName, path_text


class HeatMap(np.ndarray[Any, np.dtype[np.float32]]):
    """Grad-CAM's cells over the square that the model saw, up to 1 at the peak. A notebook shows it on its image."""

    label: str
    """The class that it explains."""
    picture: NDArray[np.uint8]
    """The image under the map, with a label and a scale: [height, width, 3]."""
    _png: bytes | None = None

    def save(self, file: PathName, *, overwrite: bool = False) -> None:
        """Writes `picture` as a PNG file."""
        if self._png is None:
            raise UsageError("only the map that heatmap() returned has a picture, and no copy or part of it")
        with Path(path_text(file)).open("wb" if overwrite else "xb") as stream:
            stream.write(self._png)

    def _repr_png_(self) -> bytes | None:
        return self._png

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from a map is a plain array or number."""
        plain = np.asarray(array)
        return plain[()] if plain.ndim == 0 else plain
