#!/usr/bin/env python3
"""Has Pillow make moved copies of real images, and counts how many `effnet audit` finds, and its false pairs.

Each copy is mirrored or not, rotated by up to 20 degrees, shifted, zoomed and cropped by up to a fifth, all at
once, and saved as JPEG. Of the images that are copies of each other already, only the first is used.
"""

import argparse
import collections
import json
import math
import os
import pathlib
import random
import subprocess
import tempfile
import time

from PIL import Image, ImageDraw  # type: ignore[import-not-found, unused-ignore]


def moved(image: Image.Image, dice: random.Random) -> Image.Image:
    width, height = image.size
    angle, zoom = math.radians(dice.uniform(-20, 20)), dice.uniform(0.8, 1.2)
    cos, sin = math.cos(angle) / zoom, math.sin(angle) / zoom
    x, y = (side * (0.5 + dice.uniform(-0.2, 0.2)) for side in image.size)
    matrix = (cos, sin, x - (cos * width + sin * height) / 2, -sin, cos, y - (cos * height - sin * width) / 2)
    image = image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    left, top, right, bottom = (dice.uniform(0, 0.1) for _ in range(4))
    image = image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if dice.random() < 0.5 else image


def marked(image: Image.Image) -> Image.Image:
    side = min(image.size)
    ImageDraw.Draw(image).text((side // 12, side // 12), "L PORTABLE\nAP ERECT", "white", font_size=side // 14)
    return image


def linked_pairs(effnet: str, data: pathlib.Path, cache: str) -> list[tuple[str, str]]:
    command = [effnet, "audit", str(data), "--json", "--quiet", "--threads", "1"]
    done = subprocess.run(command, check=True, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": cache})
    return [(pair["original"], pair["copy"]) for pair in json.loads(done.stdout)["copies"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("effnet")
    parser.add_argument("folder", type=pathlib.Path, help="with PNG or JPEG images in or below it")
    parser.add_argument("--copies", type=int, default=1, help="of each image")
    parser.add_argument("--marker", action="store_true", help="burn the same lettering into every image first")
    arguments = parser.parse_args()
    dice = random.Random(1)
    with tempfile.TemporaryDirectory() as scratch:
        files = sorted(path.resolve() for path in arguments.folder.rglob("*.*g"))
        table, made = pathlib.Path(scratch, "all.csv"), pathlib.Path(scratch, "made", "class")
        table.write_text("path,label\n" + "".join(f'"{file}",a\n' for file in files))
        repeats = {copy for _, copy in linked_pairs(arguments.effnet, table, scratch)}
        originals = [file for file in files if str(file) not in repeats]
        made.mkdir(parents=True)
        for number, file in enumerate(originals):
            image = Image.open(file).convert("RGB")
            image = marked(image) if arguments.marker else image
            for copy in range(arguments.copies + 1):
                (moved(image, dice) if copy > 0 else image).save(made / f"{number}.{copy}.jpg", quality=85)
        start = time.perf_counter()
        pairs = linked_pairs(arguments.effnet, made.parent, scratch)
        seconds = time.perf_counter() - start

    # The pairs form no cycle, so a family of n is whole with n - 1 of them.
    families = [[pathlib.Path(file).name.split(".")[0] for file in pair] for pair in pairs]
    links = collections.Counter(first for first, second in families if first == second)
    images = len(originals) * (arguments.copies + 1)
    print(f"found {links.total()} of {images - len(originals)} copies; {len(pairs) - links.total()} false pairs")
    print(f"{1e3 * seconds / images:.1f} ms an image on one core, with decoding, among {images} images")


if __name__ == "__main__":
    main()
