"""Times the Python package against the same work in C++, and prints a Markdown table.

PYTHONPATH=build/python python bench/python/overhead.py build/bin/python_twin

The build needs EFFNET_PYTHON and EFFNET_BENCHMARKS. The two languages take turns, and a figure is the median.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import effnet


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def import_seconds() -> float:
    program = "import time; start = time.perf_counter(); import effnet; print(time.perf_counter() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("twin")
    parser.add_argument("--size", type=int, default=224, help="the network's input [224]")
    parser.add_argument("--batch", type=int, default=32, help="of a step [32]")
    parser.add_argument("--rounds", type=int, default=10, help="of two steps and twenty predictions [10]")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        image = effnet.list_images(effnet.write_phantoms(folder, train=1, test=0, size=options.size))[0]
        file = Path(folder) / "model.safetensors"
        effnet.new_model(["a", "b", "c"], weights="none", size=options.size).save(file)
        model, trained = effnet.load(file), effnet.load(file)
        network, images = trained.network.train(), trained.preprocess([image] * options.batch)
        labels = effnet.tensor([0] * options.batch, device=trained.device)
        optimizer = effnet.optim.AdamW(network.parameters())

        def step() -> None:
            optimizer.zero_grad()
            loss = effnet.cross_entropy(network(images), labels)
            loss.backward()
            optimizer.step()
            loss.item()

        jobs: dict[str, tuple[Callable[[], object], int]] = {
            "predict": (lambda: model.predict(image), 20),
            "step": (step, 2),
        }
        command = [options.twin, file, image, str(options.batch)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as twin:
            assert twin.stdin is not None and twin.stdout is not None
            print("| job | C++, ms | Python, ms | ratio |\n|---|--:|--:|--:|")
            for name, (work, repeats) in jobs.items():
                native: list[float] = []
                bound: list[float] = []
                for _ in range(options.rounds + 1):
                    print(f"{name}\n" * repeats, file=twin.stdin, flush=True)
                    native += [float(twin.stdout.readline()) for _ in range(repeats)]
                    bound += [seconds_of(work) for _ in range(repeats)]
                first, second = (1e3 * statistics.median(times[repeats:]) for times in (native, bound))
                print(f"| {name} | {first:.2f} | {second:.2f} | {second / first:.3f} |")
    print(f"| import | | {1e3 * import_seconds():.0f} | |")


if __name__ == "__main__":
    main()
