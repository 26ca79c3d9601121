"""The parts of targets.py that run tests and whole commands."""

import csv
import hashlib
import math
import os
import pty
import random
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import Finding, Setting, last_line, verdict

TINY = ["--width", "0.25", "--depth", "0.1", "--size", "32"]

# ---- Tests


def run_tests(setting: Setting, *options: str, under: tuple[str, ...] = ()) -> tuple[str, int]:
    program = (setting.programs / ("cuda_test" if setting.device == "cuda" else "cpu_test")).absolute()
    if not program.is_file():
        raise RuntimeError(f"there is no {program}. Configure with -DEFFNET_TESTS=ON, and build {program.name}")
    # The test of the published weights looks for covid-317.
    variables = {"EFFNET_TEST_DATA": str(setting.data.absolute().parent)} if setting.data else {}
    result = setting.run(*under, program, "--no-colors", *options, variables={**variables, **os.environ})
    return result.stdout + result.stderr, result.returncode


def test_finding(what: str, output: str, status: int) -> Finding:
    """A test that skips itself counts as passed for doctest, but here it has shown nothing."""
    totals = re.search(r"test cases: *\d+ \| *(\d+) passed \| *(\d+) failed", output)
    if totals is None:
        return Finding(what, "all pass", f"ended with status {status}: {last_line(output)}", "failed")
    skips = re.findall(r"SKIPPED: *(.*)", output)
    figure = f"{int(totals[1]) - len(skips)} passed, {totals[2]} failed"
    figure += "".join(f"; {summary}" for summary in re.findall(r"(?:ERROR|RACECHECK) SUMMARY: (.*)", output))
    figure += f"; {len(skips)} skipped: {'; '.join(sorted(set(skips)))}" if skips else ""
    all_ran = int(totals[1]) > 0 and all("NCCL" in reason for reason in skips)  # one card needs no NCCL
    return Finding(what, "all pass", figure, verdict(status == 0 and all_ran))


def tests(setting: Setting) -> Iterator[Finding]:
    """cuda_test on the card"""
    yield test_finding("the tests of the kernels", *run_tests(setting, "-tce=the published B0*"))


def sanitizer(setting: Setting) -> Iterator[Finding]:
    """the kernel cases under compute-sanitizer: memcheck, initcheck, racecheck and synccheck"""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if program is None:
        raise RuntimeError("compute-sanitizer is not on the PATH. It comes with the CUDA Toolkit")
    for tool in ("memcheck", "initcheck", "racecheck", "synccheck"):
        under = (program, "--tool", tool, "--error-exitcode", "1")
        yield test_finding(tool, *run_tests(setting, "-sf=*kernels_test*,*fused_test*", under=under))


# ---- Speed, on pictures that are made up: what is on them changes no time


def pictures(setting: Setting, a_class: int, side: int) -> Path:
    """Three classes of grey JPEG files, no two alike."""
    from PIL import Image

    folder = setting.scratch / f"pictures-{a_class}-{side}"
    if folder.exists():
        return folder
    chance = random.Random(0)
    grain = Image.effect_noise((side, side), 40)
    for name in "abc":
        (folder / name).mkdir(parents=True)
        for number in range(a_class):
            blobs = Image.frombytes("L", (12, 12), chance.randbytes(144)).resize(grain.size, Image.Resampling.BICUBIC)
            Image.blend(blobs, grain, 0.1).save(folder / name / f"{number}.jpeg", quality=90)
    return folder


def new_run(setting: Setting) -> Path:
    return Path(tempfile.mkdtemp(dir=setting.scratch))


def training_images(split: Path) -> int:
    with split.open(newline="") as file:
        return sum(row["split"] == "train" for row in csv.DictReader(file))


def watch(setting: Setting, *arguments: object) -> list[tuple[float, str]]:
    """effnet's notes and progress bars, each with the second at which a terminal gets it."""
    command = [setting.program, *map(str, arguments), "--device", setting.device]
    terminal, its_end = pty.openpty()
    start = time.perf_counter()
    lines, unfinished = [], ""
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=its_end) as process,
        open(terminal, "rb", 0) as err,
    ):
        os.close(its_end)
        try:
            while chunk := err.read(65536):
                *finished, unfinished = re.split(r"[\r\n]|\033\[K", unfinished + chunk.decode(errors="replace"))
                lines += [(time.perf_counter() - start, line) for line in finished if line]
        except OSError:  # how Linux ends a terminal
            pass
    setting.note("\n".join([" ".join(command), *(f"{second:8.3f}  {line}" for second, line in lines)]))
    if process.returncode != 0:
        raise RuntimeError(lines[-1][1] if lines else f"effnet ended with status {process.returncode}")
    return lines


def train(setting: Setting) -> Iterator[Finding]:
    """train's sustained rate against bench step's, and the time to its first step"""
    data = pictures(setting, *((64, 64) if setting.small else (4096, 256)))
    for batch in (8,) if setting.small else (32, 256):
        run, shape = new_run(setting), ["--batch-size", batch, *(["--size", 32] if setting.small else [])]
        epochs = 3 if setting.small else 12
        lines = watch(setting, "train", data, "--out", run, "--weights", "none", "--epochs", epochs, *shape)
        step_rate = setting.effnet("bench", "step", *shape, "--seconds", 0 if setting.small else 3)["images_per_s"]

        # From the end of the first epoch, which also captures the graphs. Validation and checkpoints count.
        ends = [second for second, line in lines if line.startswith("epoch ")]
        rate = (len(ends) - 1) * training_images(run / "split.csv") / (ends[-1] - ends[0])
        yield Finding(
            f"train's sustained rate, B0 at batch {batch}",
            "90% of bench step's",
            f"{rate / step_rate:.0%}: {rate:.0f} images/s against {step_rate:.0f}",
            verdict(rate >= 0.9 * step_rate),
            {"images_per_s": rate, "step_images_per_s": step_rate},
        )

        # A bar is drawn ten times a second, so the last of decoding is early and the first of training is late.
        decoded = max((second for second, line in lines if line.startswith("decoding [")), default=0.0)
        wait = min([second for second, line in lines if line.startswith("training [")] + ends) - decoded
        yield Finding(
            "from decoded images to its first step",
            "2 s",
            f"at most {wait:.2f} s",
            verdict(wait <= 2),
            {"seconds": wait},
        )


def study(setting: Setting) -> Iterator[Finding]:
    """study B's ten folds of B4, from start to exit"""
    # The recipe cuts a validation split, which the study did not. So its 7,590 steps take 452 images a class, not 404.
    data, run = pictures(setting, *((20, 64) if setting.small else (452, 256))), new_run(setting)
    smaller = [*TINY, "--epochs", 1, "--folds", 2] if setting.small else []
    start = time.perf_counter()
    result = setting.effnet("train", data, "--out", run, "--recipe", "b4-tenfold", "--weights", "none", *smaller)
    seconds = time.perf_counter() - start
    epochs = result["folds"][0]["epochs"]
    steps = sum(epochs * math.ceil(training_images(split) / 16) for split in run.glob("*/split.csv"))
    figure = f"{seconds:.1f} s for {steps:,} steps"
    yield Finding(
        "study B", "7,590 steps in under 60 s", figure, verdict(seconds < 60), {"seconds": seconds, "steps": steps}
    )


def predict(setting: Setting) -> Iterator[Finding]:
    """predict on a large folder"""
    cores, run, folder = setting.cores(), new_run(setting), new_run(setting)
    data = pictures(setting, 20, 64 if setting.small else 1024)
    setting.effnet("train", data, "--out", run, "--weights", "none", "--epochs", 1, *(TINY if setting.small else []))
    files = sorted(data.rglob("*.jpeg"))
    for number in range(200 if setting.small else 3000 * cores):
        (folder / f"{number}.jpeg").hardlink_to(files[number % len(files)])

    before = os.times()
    answers = setting.effnet("predict", run, folder)
    after = os.times()
    seconds = after.elapsed - before.elapsed
    busy = (after.children_user + after.children_system - before.children_user - before.children_system) / seconds
    yield Finding(
        f"predict on {len(answers):,} JPEG files",
        "every core busy, taken as 80%",
        f"{busy / cores:.0%} of {cores} cores; {len(answers) / seconds:.0f} images/s",
        verdict(busy >= 0.8 * cores),
        {"seconds": seconds, "busy_cores": busy},
    )


def bits(setting: Setting) -> Iterator[Finding]:
    """the same model from the same seed"""
    data, digests = pictures(setting, *((20, 64) if setting.small else (452, 256))), []
    for _ in range(2):
        run = new_run(setting)
        setting.effnet(
            "train", data, "--out", run, "--weights", "none", "--epochs", 3, *(TINY if setting.small else [])
        )
        digests.append(hashlib.sha256((run / "model.safetensors").read_bytes()).hexdigest()[:12])
    yield Finding("two runs of one seed", "the same bits", " and ".join(digests), verdict(digests[0] == digests[1]))


# ---- Precision, on real X-rays and published weights


def probabilities(setting: Setting) -> Iterator[Finding]:
    """the published B0 in 16 bits against fp32"""
    images = sorted(path for path in setting.xrays().rglob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    images = images[: 4 if setting.small else 1000]
    half, full = (setting.effnet("predict", setting.weights, *images, "--precision", kind) for kind in ("auto", "fp32"))
    worst = max(
        abs(probability - exact["probabilities"][name])
        for rounded, exact in zip(half, full, strict=True)
        for name, probability in rounded["probabilities"].items()
    )
    what = f"probabilities on {len(images)} X-rays"
    yield Finding(what, "within 0.05 of fp32's", f"{worst:.4f}", verdict(worst <= 0.05), {"difference": worst})

    # No command gives features in training mode, so a test does, and this is the value in its last check.
    output, _ = run_tests(setting, "--success", "-tc=the published B0*")
    errors = re.findall(r"values: CHECK\( *(\S+) < +0\.1 *\)", output)
    if not errors:
        skips = re.findall(r"SKIPPED: *(.*)", output)
        raise RuntimeError("the test of the published B0 did not run: " + (skips or ["it needs a card"])[0])
    error = float(errors[-1])
    yield Finding(
        "features in training mode", "within 10% of fp32's", f"{error:.1%}", verdict(error <= 0.1), {"error": error}
    )


def accuracy(setting: Setting) -> Iterator[Finding]:
    """fine-tuning in 16 bits against fp32, over five seeds"""
    budget = ["--seeds", 2, "--size", 32, "--epochs", 1] if setting.small else ["--seeds", 5]
    scores = {}
    for precision in ("auto", "fp32"):
        options = ["--out", new_run(setting), "--weights", setting.weights, "--precision", precision, *budget]
        scores[precision] = [seed["accuracy"] for seed in setting.effnet("train", setting.xrays(), *options)["seeds"]]
    half, full = (statistics.mean(seeds) for seeds in scores.values())
    noise = 2 * math.sqrt(sum(statistics.variance(seeds) / len(seeds) for seeds in scores.values()))
    yield Finding(
        f"accuracy over {len(scores['auto'])} seeds",
        "fp32's, within two standard errors",
        f"{half:.1%} against {full:.1%}, ± {noise:.1%}",
        verdict(half >= full - noise),
        scores,
    )
