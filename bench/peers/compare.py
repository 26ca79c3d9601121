"""Times effnet and its rivals in turn, and prints a Markdown table.

    python bench/peers/compare.py build/bin/effnet [MODEL:SIZE:BATCH:train|infer ...] [--device cuda]

Each rival warms up in a process of its own and then waits. In each round every program takes the median of some steps,
one program at a time, and its best round counts: that is the fairest on a machine whose speed drifts. If the ratio
of the fastest single steps differs much from that of the medians, something else was using the machine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from step import RIVALS, Case

DEFAULT_CASES = ["efficientnet_b0:224:32:train", "efficientnet_b0:224:1:infer", "efficientnet_b0:224:32:infer"]
# glibc then keeps freed memory, which spares PyTorch a page fault for every 4 KB of every large tensor.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
# Idle threads spin for a while, and would slow the program whose turn is next.
PAUSE_SECONDS = 0.3


def default_rivals(case: Case, device: str) -> list[str]:
    if device == "cuda":
        return ["graph", "compile"]
    # For training on the CPU torch.compile takes minutes to compile, and then loses to eager PyTorch.
    return ["eager"] if case.training else ["compile", "onnxruntime"]


class Rival:
    def __init__(self, name: str, process: "subprocess.Popen[str]") -> None:
        self.name = name
        self.process = process
        self.peak_mib = self.read()["peak_mib"]

    def read(self) -> dict[str, float]:
        assert self.process.stdout is not None
        for line in self.process.stdout:
            if line.startswith("{"):
                result: dict[str, float] = json.loads(line)
                return result
        sys.exit(f"{self.name} stopped early; its own message is above")

    def time(self) -> dict[str, float]:
        print(file=self.process.stdin, flush=True)
        return self.read()


@contextmanager
def start(name: str, case: Case, settings: list[str], variables: dict[str, str]) -> Iterator[Rival]:
    command = [sys.executable, str(Path(__file__).with_name("step.py")), name, str(case), "--serve", *settings]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env={**os.environ, **variables}) as process:
        yield Rival(name, process)


def time_effnet(program: str, case: Case, settings: list[str]) -> dict[str, float]:
    shape = ["--model", case.model, "--size", str(case.size), "--batch-size", str(case.batch), "--job", case.job]
    run = subprocess.run([program, "bench", "step", *shape, *settings, "--json"], stdout=subprocess.PIPE, check=False)
    if run.returncode != 0:
        sys.exit(f"{program} failed on {case}; its own message is above")
    result: dict[str, float] = json.loads(run.stdout)
    return result


def best(results: list[dict[str, float]], key: str) -> float:
    return min(result[key] for result in results)


def compare(program: str, case: Case, names: list[str], settings: list[str], rounds: int, on_cpu: bool) -> str:
    own: list[dict[str, float]] = []
    times: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    with ExitStack() as stack:
        rivals = [stack.enter_context(start(name, case, settings, KEEP_MEMORY)) for name in names]
        for _ in range(rounds):
            time.sleep(PAUSE_SECONDS)
            own.append(time_effnet(program, case, settings))
            for rival in rivals:
                time.sleep(PAUSE_SECONDS)
                times[rival.name].append(rival.time())
    medians = {name: best(results, "ms") for name, results in times.items()}
    fastest = min(rivals, key=lambda rival: medians[rival.name])
    peak_mib = fastest.peak_mib
    if on_cpu and case.training:
        # Keeping freed memory raises the peak, so the rival is credited with the lower of its two.
        with start(fastest.name, case, settings, {}) as thrifty:
            peak_mib = min(peak_mib, thrifty.peak_mib)

    ms = best(own, "ms")
    fastest_step = min(best(results, "fastest_ms") for results in times.values())
    cells = [
        f"{case.model}, {case.size} px, batch {case.batch}, {case.job}",
        f"{ms:.4g}",
        ", ".join(f"{name} {median:.4g}" for name, median in medians.items()),
        f"{medians[fastest.name] / ms:.2f}x",
        f"{fastest_step / best(own, 'fastest_ms'):.2f}x",
        f"{max(result['peak_mib'] for result in own):.0f}",
        f"{peak_mib:.0f}",
    ]
    return "| " + " | ".join(cells) + " |"


def default_threads(program: str) -> int:
    """effnet's own choice, which respects the affinity mask and the cgroup's quota."""
    probe = time_effnet(program, Case("efficientnet_b0", 32, 1, False), ["--device", "cpu", "--seconds", "0"])
    match = re.search(r"(\d+) thread", str(probe["device"]))
    return int(match[1]) if match else 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the effnet command")
    parser.add_argument("cases", nargs="*", type=Case.parse, default=[Case.parse(text) for text in DEFAULT_CASES])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, help="default: those known to be fastest; see step.py")
    parser.add_argument("--threads", type=int, help="for every program; default: the cores that may be used")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="how long each program is timed in each round")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    threads = arguments.threads or default_threads(arguments.program)
    settings = ["--device", arguments.device, "--threads", str(threads), "--seconds", str(arguments.seconds)]
    print(f"{arguments.device}, {threads} threads\n")
    print(
        "| work | effnet, ms | rivals, ms | speed-up | by fastest steps | effnet, peak MiB | fastest rival, peak MiB |"
    )
    print("| --- | --: | --- | --: | --: | --: | --: |", flush=True)
    for case in arguments.cases:
        names = arguments.rivals or default_rivals(case, arguments.device)
        print(
            compare(arguments.program, case, names, settings, arguments.rounds, arguments.device == "cpu"), flush=True
        )


if __name__ == "__main__":
    main()
