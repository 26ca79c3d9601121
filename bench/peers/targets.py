"""Measures every target that effnet has on a GPU, and writes report.md and report.json with each one met or missed.

    python bench/peers/targets.py build/bin --data XRAYS [PART ...]

The folder holds effnet and cuda_test. Without a part all run, in the order below, which takes an hour or two. The
report is written after each figure. A part that is run again replaces its own rows and keeps the others.

To measure a T4's code on a newer card, whose driver then compiles it from PTX, build nothing but that:

    cmake -B build-75 -G Ninja -DCMAKE_CUDA_ARCHITECTURES=75-virtual && cmake --build build-75
    python bench/peers/targets.py build-75/bin --code 75 --data XRAYS --out runs/targets-75
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import job_targets
import speed_targets
from measuring import Finding, Setting, failure

PARTS: dict[str, Callable[[Setting], Iterator[Finding]]] = {
    "tests": job_targets.tests,
    "depthwise": speed_targets.depthwise,
    "table": speed_targets.table,
    "samples": speed_targets.samples,
    "train": job_targets.train,
    "study": job_targets.study,
    "predict": job_targets.predict,
    "bits": job_targets.bits,
    "probabilities": job_targets.probabilities,
    "accuracy": job_targets.accuracy,
    "kernels": speed_targets.kernels,
    "threads": speed_targets.threads,
    "sanitizer": job_targets.sanitizer,
}


class Report:
    def __init__(self, folder: Path, conditions: dict[str, Any]) -> None:
        self.folder = folder
        self.conditions = conditions
        self.parts: dict[str, dict[str, Any]] = {}
        if (folder / "report.json").exists():
            earlier = json.loads((folder / "report.json").read_text())
            if earlier.get("conditions") != conditions:
                sys.exit(f"{folder} has a report of another machine, build or size. Choose another --out")
            self.parts = earlier["parts"]
        elif any(folder.iterdir()):
            sys.exit(f"{folder} is not empty, and holds no report. Choose another --out")

    def verdicts(self) -> list[str]:
        return [row["verdict"] for part in self.parts.values() for row in part["findings"]]

    def markdown(self) -> str:
        lines = ["# effnet against its targets", ""]
        if self.conditions["small"] or self.conditions["device"] == "cpu":
            lines += ["**A rehearsal.** The targets are for a GPU at full size, so these verdicts mean nothing.", ""]
        lines += [f"- {key}: {value}" for key, value in self.conditions.items()]
        counts = [f"{self.verdicts().count(verdict)} {verdict}" for verdict in ("met", "missed", "failed")]
        lines += ["", ", ".join(counts) + ".", "", "| part | what | target | figure | verdict |", "| --- " * 5 + "|"]
        for name in PARTS:
            part = self.parts.get(name, {"findings": [], "seconds": None})
            rows = [[row[key] for key in ("what", "target", "figure", "verdict")] for row in part["findings"]]
            if part["seconds"] is None:
                rows.append(["", "", "", "not finished" if name in self.parts else "not run"])
            for row in rows:
                lines.append(
                    "| " + " | ".join(" ".join(cell.replace("|", "/").split()) for cell in [name, *row]) + " |"
                )
        return "\n".join(lines) + "\n"

    def save(self) -> None:
        document = json.dumps({"conditions": self.conditions, "parts": self.parts}, indent=2) + "\n"
        for name, text in (("report.json", document), ("report.md", self.markdown())):
            unfinished = self.folder / f"{name}.part"
            unfinished.write_text(text)
            unfinished.replace(self.folder / name)

    def run(self, name: str, setting: Setting) -> None:
        part = self.parts[name] = {"findings": [], "seconds": None}
        self.save()

        def add(finding: Finding) -> None:
            print(f"{name}: {finding.what}: {finding.figure} {finding.verdict}", file=sys.stderr, flush=True)
            part["findings"].append(asdict(finding))
            self.save()

        start = time.perf_counter()
        try:
            for finding in PARTS[name](setting):
                add(finding)
        except (Exception, SystemExit) as error:
            with setting.log.open("a") as log:
                traceback.print_exc(file=log)
            add(failure("the rest of this part", error))
        self.parts[name]["seconds"] = round(time.perf_counter() - start, 1)
        self.save()


def parse_arguments() -> argparse.Namespace:
    parts = "\n".join(f"  {name:14} {(part.__doc__ or '').splitlines()[0]}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="parts:\n" + parts, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", type=Path, help="the folder of effnet and cuda_test")
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--out", type=Path, default=Path("runs/targets"), help="the report's folder [runs/targets]")
    parser.add_argument("--data", type=Path, help="X-rays with a test split; default: $EFFNET_TEST_DATA/covid-317")
    parser.add_argument("--weights", default="timm/efficientnet_b0.ra_in1k", help="B0's: a hub name, file or folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--code", type=int, metavar="SM", help="stop unless the card runs code for this architecture")
    parser.add_argument("--small", action="store_true", help="tiny sizes and eager PyTorch, to try the script")
    parser.add_argument("--seed", type=int, default=0, help="picks the six samples; take a new one after tuning")
    parser.add_argument("--together", type=int, default=1, help="rivals that compile at once; 6 fit in 80 GB")
    arguments = parser.parse_intermixed_args()
    for name in arguments.parts:
        if name not in PARTS:
            parser.error(f"there is no part {name}. The parts are {', '.join(PARTS)}")
    if not (arguments.programs / "effnet").is_file():
        parser.error(f"there is no effnet in {arguments.programs}")
    if arguments.together < 1:
        parser.error("--together must be at least 1")
    if arguments.data is None and "EFFNET_TEST_DATA" in os.environ:
        arguments.data = Path(os.environ["EFFNET_TEST_DATA"]) / "covid-317"
    return arguments


def main() -> None:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(
            **{key: value for key, value in vars(arguments).items() if key not in ("parts", "code")},
            scratch=Path(scratch),
            log=Path(scratch) / "info.log",
        )
        conditions = setting.conditions()
        # The description names the card's architecture, and then the code's if that is another.
        if arguments.code is not None and re.findall(r"sm_(\d+)", conditions["gpu"])[-1:] != [str(arguments.code)]:
            sys.exit(f"GPU: {conditions['gpu']}. Build with -DCMAKE_CUDA_ARCHITECTURES={arguments.code}-virtual")
        report = Report(arguments.out, conditions)
        for name in arguments.parts or PARTS:
            setting.log = arguments.out / f"{name}.log"
            setting.log.write_text("")
            report.run(name, setting)
    print(report.markdown())
    sys.exit(1 if {"missed", "failed"} & set(report.verdicts()) else 0)


if __name__ == "__main__":
    main()
