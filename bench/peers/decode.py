"""Times effnet's decode and resize against Pillow's, on one thread, and compares their pixels.

python bench/peers/decode.py build/bin/decode_bench FOLDER
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageOps

SIZE = 224


def pillow(path: str, convert_first: bool) -> tuple[float, bytes]:
    """The best of five times in milliseconds. Data loaders convert to RGB first; resizing grey as grey is faster."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        image: Image.Image = Image.open(path)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode != "RGB" and (convert_first or image.mode != "L"):
            image = image.convert("RGB")
        image = image.resize((SIZE, SIZE), Image.Resampling.BICUBIC)
        times.append(1000 * (time.perf_counter() - start))
    return min(times), image.convert("RGB").tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "pixels"
        lines = subprocess.check_output([arguments.program, arguments.folder, output], text=True).splitlines()
        pixels = output.read_bytes()

    print("effnet ms  Pillow, RGB  Pillow, own mode  largest difference")
    rows = []
    for index, line in enumerate(lines):
        milliseconds, path = line.split(" ", 1)
        usual, expected = pillow(path, convert_first=True)
        best, _ = pillow(path, convert_first=False)
        own = pixels[index * len(expected) : (index + 1) * len(expected)]
        difference = max(abs(a - b) for a, b in zip(own, expected, strict=True))
        rows.append((float(milliseconds), usual, best))
        print(f"{float(milliseconds):9.1f} {usual:12.1f} {best:17.1f} {difference:19}  {Path(path).name}")
    total, usual, best = (sum(column) for column in zip(*rows, strict=True))
    print(f"{total:9.1f} {usual:12.1f} {best:17.1f}  in all: {usual / total:.2f}x and {best / total:.2f}x")


if __name__ == "__main__":
    main()
