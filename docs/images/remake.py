"""Remakes the README's three images, in the folder of this script.

    python docs/images/remake.py build/bin/effnet

The report and the explain page are screenshots of a short run on the synthetic phantoms, and need Chromium (on Debian,
the package chromium-headless-shell). The speed chart is drawn from the first table of docs/speed.md.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from html import escape
from pathlib import Path

IMAGES = Path(__file__).resolve().parent
BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")
LARGEST_FILE = 100_000
RIVALS = ("PyTorch", "torch.compile", "ONNX Runtime", "OpenVINO")


@dataclass
class Race:
    work: str
    rival: str  # the fastest that was timed
    speed_up: float


def read_races(page: Path) -> list[Race]:
    table = next(part for part in page.read_text(encoding="utf-8").split("\n\n") if part.startswith("|"))
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    races = []
    for row in rows:
        cells = dict(zip(header, row, strict=True))
        _, rival = min((float(cells[name].replace(",", "")), name) for name in RIVALS if cells[name])
        races.append(Race(cells["work"], rival, float(cells["speed-up"])))
    return races


def speed_chart(races: list[Race]) -> str:
    width, left, top, row_height, longest_bar = 760, 250, 62, 26, 340
    bottom = top + row_height * len(races)
    unit = longest_bar / max(race.speed_up for race in races)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#1c2128">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="26" font-size="17" font-weight="bold">Speed against the fastest rival, on two cores</text>',
    ]
    for index, race in enumerate(races):
        y, length = top + row_height * index, unit * race.speed_up
        colour = "#2f7ed8" if "training" in race.work else "#e8871e"
        parts += [
            f'<text x="12" y="{y + 15}">{escape(race.work)}</text>',
            f'<rect x="{left}" y="{y}" width="{length:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{left + length + 8:.0f}" y="{y + 15}">{race.speed_up:.2f} × {escape(race.rival)}</text>',
        ]
    parts += [
        f'<path d="M{left + unit:.0f} {top - 6}V{bottom}" stroke="#1c2128" stroke-dasharray="4 3"/>',
        f'<text x="{left + unit:.0f}" y="{top - 11}" font-size="12" text-anchor="middle">the same speed</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")


def screenshot(browser: str, page: Path, image: Path, height: int) -> None:
    options = ["--headless", "--hide-scrollbars", "--force-device-scale-factor=0.7", f"--window-size=1000,{height}"]
    if os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium does not start as root otherwise
    run(browser, *options, f"--screenshot={image}", page.as_uri())
    if image.stat().st_size > LARGEST_FILE:
        sys.exit(f"{image} has more than {LARGEST_FILE:,} bytes. Lower the scale factor or the height.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the effnet command")
    program = parser.parse_args().program
    browser = next(filter(shutil.which, BROWSERS), None)
    if browser is None:
        sys.exit(f"The screenshots need one of {', '.join(BROWSERS)}.")

    (IMAGES / "speed.svg").write_text(speed_chart(read_races(IMAGES.parent / "speed.md")), encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        demo, page = Path(scratch, "demo"), Path(scratch, "explain.html")
        machine = ("--device", "cpu", "--threads", "1")
        run(program, "demo", "--out", demo, "--size", "128", "--epochs", "3", *machine)
        phantom = max((demo / "phantoms/test/nodule").glob("*.png"))
        run(program, "explain", demo / "run", phantom, "--out", page, "--no-time", *machine)
        screenshot(browser, demo / "run/report.html", IMAGES / "report.jpg", height=922)
        screenshot(browser, page, IMAGES / "explain.jpg", height=962)


if __name__ == "__main__":
    main()
