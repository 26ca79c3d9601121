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
from dataclasses import dataclass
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
    if case.training:
        return ["eager"]
    return ["compile", "onnxruntime", "openvino", *(["streams"] if case.batch > 1 else [])]


class Rival:
    def __init__(self, name: str, process: "subprocess.Popen[str]") -> None:
        self.name = name
        self.process = process
        self.peak_mib: float | None = None

    def warm_up(self) -> float:
        """Waits until it is ready to be timed, and returns its peak memory."""
        if self.peak_mib is None:
            self.peak_mib = self.read()["peak_mib"]
        return self.peak_mib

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
        try:
            yield Rival(name, process)
        except BaseException:
            process.kill()  # or leaving would wait for its compiler
            raise


def time_effnet(program: str, case: Case, settings: list[str]) -> dict[str, float]:
    shape = ["--model", case.model, "--size", str(case.size), "--batch-size", str(case.batch), "--job", case.job]
    run = subprocess.run([program, "bench", "step", *shape, *settings, "--json"], stdout=subprocess.PIPE, check=False)
    if run.returncode != 0:
        sys.exit(f"{program} failed on {case}; its own message is above")
    result: dict[str, float] = json.loads(run.stdout)
    return result


def best(results: list[dict[str, float]], key: str) -> float:
    return min(result[key] for result in results)


@dataclass
class Comparison:
    ms: float
    rival_ms: dict[str, float]
    by_fastest_steps: float
    peak_mib: float
    rival_peak_mib: float  # the fastest rival's

    @property
    def speed_up(self) -> float:
        return min(self.rival_ms.values()) / self.ms


def race(program: str, case: Case, rivals: list[Rival], settings: list[str], rounds: int) -> Comparison:
    peaks = {rival.name: rival.warm_up() for rival in rivals}
    own: list[dict[str, float]] = []
    times: dict[str, list[dict[str, float]]] = {rival.name: [] for rival in rivals}
    for _ in range(rounds):
        time.sleep(PAUSE_SECONDS)
        own.append(time_effnet(program, case, settings))
        for rival in rivals:
            time.sleep(PAUSE_SECONDS)
            times[rival.name].append(rival.time())
    medians = {name: best(results, "ms") for name, results in times.items()}
    return Comparison(
        ms=best(own, "ms"),
        rival_ms=medians,
        by_fastest_steps=min(best(results, "fastest_ms") for results in times.values()) / best(own, "fastest_ms"),
        peak_mib=max(result["peak_mib"] for result in own),
        rival_peak_mib=peaks[min(medians, key=lambda name: medians[name])],
    )


def compare(program: str, case: Case, names: list[str], settings: list[str], rounds: int, on_cpu: bool) -> str:
    with ExitStack() as stack:
        rivals = []
        for name in names:
            rivals.append(stack.enter_context(start(name, case, settings, KEEP_MEMORY)))
            rivals[-1].warm_up()
        result = race(program, case, rivals, settings, rounds)
    if on_cpu and case.training:
        # Keeping freed memory raises the peak, so the rival is credited with the lower of its two.
        with start(min(names, key=lambda name: result.rival_ms[name]), case, settings, {}) as thrifty:
            result.rival_peak_mib = min(result.rival_peak_mib, thrifty.warm_up())

    cells = [
        case.title,
        f"{result.ms:.4g}",
        ", ".join(f"{name} {median:.4g}" for name, median in result.rival_ms.items()),
        f"{result.speed_up:.2f}x",
        f"{result.by_fastest_steps:.2f}x",
        f"{result.peak_mib:.0f}",
        f"{result.rival_peak_mib:.0f}",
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
