"""Whatever Python calls an image, in the three forms that the library reads: a file's name, its bytes, or pixels."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from . import _core
from ._console import Console
from ._core import KeyUse, UsageError
from ._settings import PathName, given, is_path, path_text, takes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from . import _keys

    Source: TypeAlias = str | bytes | NDArray[Any]

Images: TypeAlias = Any  # a path, bytes, an open file, an array or a Pillow image; or an iterable of those

DIRECT_MODES = ("1", "L", "LA", "RGB", "RGBA", "RGBX", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
EXIF_ORIENTATION = 274


def is_pillow(image: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(image, pillow.Image)


def is_array(image: Any) -> bool:
    """A pandas column of file names is not."""
    is_of_names = getattr(getattr(image, "dtype", None), "kind", "") in ("O", "U", "S", "T")
    return (hasattr(image, "__array__") or hasattr(image, "__dlpack__")) and not is_of_names


def eight_bit(pixels: NDArray[Any]) -> NDArray[Any] | None:
    """The 8-bit picture that these pixels were made from, by astype() or by a division by 255, if they were."""
    import numpy as np

    if pixels.size == 0 or not (pixels.min() >= 0 and pixels.max() <= 255):
        return None
    levels = pixels.astype(np.float32) * (255 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 1)
    whole = np.rint(levels)
    rounding = 0.07 if pixels.dtype == np.float16 else 1e-3
    return whole.astype(np.uint8) if np.abs(levels - whole).max() <= rounding else None


def from_array(array: Any) -> NDArray[Any]:
    import numpy as np

    pixels = np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)
    if pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[2] > 4):
        raise UsageError(
            f"an image is [height, width] or [height, width, 1 to 4 channels], not {list(pixels.shape)}. Move a first "
            "axis of channels to the end, or pass a stack of grey images as a list"
        )
    kind, width = pixels.dtype.kind, pixels.dtype.itemsize
    if kind not in "buif":
        raise TypeError(f"pixels are real numbers, not {pixels.dtype}")
    if kind == "b":
        pixels = (pixels != 0) * np.uint8(255)
    elif kind == "u" and width <= 2:
        pixels = pixels.astype(f"u{width}", copy=False)  # in this machine's byte order
    else:
        original = None if (kind, width) == ("i", 2) else eight_bit(pixels)  # int16 is what scanners write
        pixels = pixels.astype(np.float32, copy=False) if original is None else original
    return np.ascontiguousarray(pixels if pixels.ndim == 3 else pixels[..., None])


def unusual_file(image: Any) -> bytes | None:
    """The content of the file that an image was opened from, if it is unchanged and Pillow reads such files otherwise.

    Pillow keeps only the high byte of deep colours, does not invert deep grey that is stored with white lowest, and
    rounds inks in another way.
    """
    import io

    from PIL import Image

    name = getattr(image, "filename", "")
    stream: Any = getattr(image, "fp", None)
    if image.format not in ("PNG", "TIFF") or not (name or hasattr(stream, "getvalue")):
        return None
    try:
        content = Path(os.fsdecode(name)).read_bytes() if name else stream.getvalue()
        with Image.open(io.BytesIO(content)) as fresh:
            is_unusual = fresh.mode in ("I", "F", "CMYK", "YCbCr", "LAB") or ";16" in str(getattr(fresh, "tile", ""))
            return content if is_unusual and (fresh.tobytes(), fresh.size) == (image.tobytes(), image.size) else None
    except (OSError, ValueError):
        return None  # the file has gone


def from_pillow(image: Any) -> Source:
    from PIL import ImageOps

    if content := unusual_file(image):
        return content
    if image.getexif().get(EXIF_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode not in DIRECT_MODES:
        image = image.convert({"P": "RGBA", "PA": "RGBA", "RGBa": "RGBA", "La": "LA"}.get(image.mode, "RGB"))
    import numpy as np

    return from_array(np.asarray(image))


def source_of(image: Any) -> Source:
    """Of one image."""
    if is_path(image):
        return path_text(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if is_pillow(image):
        return from_pillow(image)
    if is_array(image):
        return from_array(image)
    if hasattr(image, "read") and isinstance(content := image.read(), bytes):
        return content
    raise TypeError(f"an image is a path, a file's bytes, an array or a Pillow image, not {type(image).__name__}")


def sources_of(images: Images, relay: _core.Relay) -> tuple[Iterator[Source], int | None, bool]:
    """The images one by one, their number if that is known, and whether this is one image and no collection."""
    if is_path(images):
        named = [path_text(images)]
        paths = _core.list_inputs(relay, named, _core.GivenKeys("", {}))
        return iter(paths), len(paths), paths == named
    if isinstance(images, _core.Tensor) and images.ndim == 4 and images.dtype == "float32":
        raise TypeError("this takes pictures. What preprocess() gives is for `network`")
    if is_array(images):
        is_single = getattr(images, "ndim", 0) != 4
    else:
        is_file = isinstance(images, bytes | bytearray | memoryview) or hasattr(images, "read")
        is_single = is_file or is_pillow(images) or not isinstance(images, Iterable)
    if is_single:
        return iter([source_of(images)]), 1, True
    if isinstance(images, set | frozenset | Mapping):
        raise TypeError(f"the answers follow the order of the images, so pass a list, not a {type(images).__name__}")
    return map(source_of, images), len(images) if hasattr(images, "__len__") else None, False


@takes(KeyUse.listing)
def list_images(*inputs: PathName, **settings: Unpack[_keys.Listing]) -> list[Path]:
    """The images in and below folders, or those that tables list, in the order in which a model answers for them."""
    keys = given(settings, KeyUse.listing, "list_images")
    with Console(quiet=False) as console:
        return [Path(path) for path in _core.list_inputs(console.relay, [path_text(each) for each in inputs], keys)]


def read_image(image: Images) -> NDArray[Any]:
    """The picture as effnet sees it, DICOM included: upright, 8 bits, and [height, width] or [height, width, 3]."""
    pixels = _core.read_image(source_of(image)).numpy()
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def write_phantoms(folder: PathName, *, train: int = 60, test: int = 20, size: int = 128, seed: int = 0) -> Path:
    """Draws a set to try things on, and returns its folder. These are drawings of chests, and no X-rays of anyone.

    The classes are clear, nodule and opacity. Each gets so many images in train/ and in test/.
    """
    _core.write_phantoms(path_text(folder), train, test, size, seed)
    return Path(path_text(folder))
