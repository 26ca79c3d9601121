"""Times every command on a set of images and on one ten times larger, and prints a Markdown table.

python bench/commands.py build/bin/effnet DATA [PATTERN]

DATA is a folder of class folders. The pattern, a regular expression, picks rows. Needs Pillow.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# An image's versions are found as its copies. They share its side of a split, but all of them are used.
VERSIONS = [(mirrored, degrees) for mirrored in (False, True) for degrees in (0, -6, 6, -12, 12)]
CLASSIFIERS = (
    "logistic_regression",
    "nearest_neighbours",
    "svm",
    "naive_bayes",
    "decision_tree",
    "random_forest",
    "gradient_boosting",
    "sgd",
    "gaussian_process",
    "mlp",
    "adaboost",
    "xgboost",
)

# A small input and one epoch, so that the network does not hide the work around it.
FIT = "--size {size} --epochs 1 --test-fraction 0.2"
WITH_DATA = {
    "train": f"train {{data}} --out {{out}} {FIT}",
    "train --resume, when finished": "train {data} --out {run} --resume",
    "demo": f"demo {{data}} --out {{out}} {FIT}",
    "crossval, 3 folds": "crossval {data} --out {out} --folds 3 --size {size} --epochs 1",
    "sweep, 2 rows": f"sweep {{data}} --out {{out}} --vary optimizer=adam,sgd {FIT}",
    "eval": "eval {run} {data}",
    "predict": "predict {run} {data}",
    "predict --heatmaps": "predict {run} {data} --heatmaps {out}",
    "audit": "audit {data}",
    "features": "features {data} --size {size}",
    **{
        f"classical {name}": f"classical {{data}} --out {{out}} --classifier {name} --features hsv --size {{size}}"
        for name in CLASSIFIERS
    },
}
WITHOUT_DATA = {
    "predict, one image": "predict {run} {image}",
    "explain": "explain {run} {image} --out {out}.html",
    "export": "export {run} {out}.onnx",
    "info": "info",
    "--help": "--help",
}


@dataclass
class Cost:
    wall: float
    processor: float
    mebibytes: float


def write_versions(source: Path, small: Path, large: Path) -> None:
    # A child's peak memory starts at its parent's size, so Pillow stays out of the process that runs the commands.
    from PIL import Image, ImageOps

    with Image.open(source) as image:
        for number, (mirrored, degrees) in enumerate(VERSIONS):
            version = (ImageOps.mirror(image) if mirrored else image).rotate(degrees, Image.Resampling.BILINEAR)
            for path in [large, small] if number == 0 else [large]:
                path.parent.mkdir(parents=True, exist_ok=True)
                version.save(path.with_stem(f"{path.stem}-{number}"), image.format)


def make_sets(data: Path, count: int, small: Path, large: Path) -> None:
    """Takes `count` images evenly from `data`. Both sets are encoded anew, so that their files cost the same."""
    images = sorted(path for path in data.rglob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    if len(images) < count:
        sys.exit(f"{data} has {len(images)} PNG and JPEG files, and --images asks for {count}")
    names = [images[i * len(images) // count].relative_to(data) for i in range(count)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_versions, *([folder / name for name in names] for folder in (data, small, large))))


def measure(command: list[str]) -> Cost:
    with tempfile.TemporaryFile("w+") as notes:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=notes)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            notes.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{notes.read()}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10))


def quickest(program: str, arguments: str, data: Path, size: int, repeats: int) -> Cost:
    """The quickest of several runs on `data`. The model that some commands need is trained once, beside it."""
    run, scratch = data.with_suffix(".run"), data.with_suffix(".scratch")
    values = {"data": data, "run": run, "out": scratch / "out", "size": size, "image": min(data.rglob("*-0.*"))}

    def command(template: str, **changes: Path) -> list[str]:
        return [program, *(word.format(**values | changes) for word in template.split())]

    if "{run}" in arguments and not run.exists():
        measure(command(WITH_DATA["train"], out=run))
    costs = []
    for _ in range(repeats):
        scratch.mkdir()
        costs.append(measure(command(arguments)))
        shutil.rmtree(scratch)
    return min(costs, key=lambda cost: cost.wall)


def table_row(name: str, costs: list[Cost]) -> str:
    cells = [re.sub("^[^,]+", r"`\g<0>`", name)]
    for figures in zip(*((cost.wall, cost.processor, cost.mebibytes) for cost in costs), strict=True):
        cells += [f"{figure:.3g}" if figure < 100 else f"{figure:,.0f}" for figure in figures]
        cells += [f"{figures[1] / figures[0]:.1f}"] if len(figures) == 2 else ["", ""]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("data", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--images", type=int, default=300, help="in the small set [300]")
    parser.add_argument("--size", type=int, default=32, help="the network's input [32]")
    parser.add_argument("--repeats", type=int, default=1, help="a row gives the quickest of so many runs [1]")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the two sets for the next time")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        sets = [(options.keep or Path(temporary)) / str(options.images * factor) for factor in (1, len(VERSIONS))]
        if not all(data.exists() for data in sets):
            make_sets(options.data, options.images, *sets)
        print("| command |", *(f"{unit} | × 10 | ratio |" for unit in ("wall, s", "processor, s", "memory, MiB")))
        print("| --- |" + " --: |" * 9)
        for name, arguments in (WITH_DATA | WITHOUT_DATA).items():
            if re.search(options.pattern, name):
                chosen = sets if name in WITH_DATA else sets[:1]
                costs = [quickest(options.program, arguments, data, options.size, options.repeats) for data in chosen]
                print(table_row(name, costs), flush=True)


if __name__ == "__main__":
    main()
