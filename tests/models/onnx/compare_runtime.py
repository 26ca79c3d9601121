"""Checks that ONNX Runtime gives effnet's probabilities, for every family of networks and every kind of head.

    python tests/models/onnx/compare_runtime.py build/bin/effnet

Needs onnxruntime, Pillow and safetensors, and downloads published weights. Each head is trained for a moment on
generated pictures and then given a random last layer, so that its probabilities vary. The pictures
have the model's size, so that no resizing enters the comparison. The example of docs/export.md is run too.
"""

import contextlib
import io
import json
import pathlib
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

ROOT = pathlib.Path(__file__).resolve().parents[3]
TOLERANCE = 1e-4
CASES = [
    ("efficientnet_b0", 64, ""),
    ("tf_efficientnet_b0", 70, "--output sigmoid"),
    ("efficientnet_b0", 64, "--output independent"),
    ("efficientnet_b0", 64, "--average-mirrored"),
    ("efficientnet_b0", 64, "--labels several --average-mirrored"),
    ("efficientnet_b0", 192, "--pooling window --hidden 16"),
    ("efficientnet_b0", 64, "--pooling max --hidden 32,16 --head-batch-norm --activation silu"),
    ("small_cnn", 36, "--pooling window --pool-window 1"),
    ("resnet18", 65, "--head-batch-norm"),
    ("resnet50", 64, ""),
    ("resnet101", 32, "--weights none"),
    ("inception_v3", 107, ""),
    ("inception_resnet_v2", 107, ""),
]


def effnet(*arguments):
    return subprocess.run([sys.argv[1], *map(str, arguments), "--quiet"], check=True, stdout=subprocess.PIPE).stdout


def write_pictures(folder, size, random):
    for index in range(12):
        (folder / "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (9, 9, 3), dtype=np.uint8))
        coarse.resize((size, size), Image.Resampling.BICUBIC).save(folder / "abc"[index % 3] / f"{index}.png")


def randomize_classifier(file, random):
    with safe_open(file, "numpy") as opened:
        metadata = opened.metadata()
    tensors = load_file(file)
    (name,) = set(tensors) & {"classifier.weight", "fc.weight", "classif.weight"}
    shape = tensors[name].shape
    tensors[name] = random.normal(0, shape[1] ** -0.5, shape).astype(np.float32)
    save_file(tensors, file, metadata)


def compare(folder, model, size, options):
    random, data, run, file = np.random.default_rng(0), folder / "data", folder / "run", folder / "model.onnx"
    write_pictures(data, size, random)
    settings = f"--model {model} --size {size} --epochs 1 --freeze-backbone --device cpu {options}"
    effnet("train", data, "--out", run, *settings.split())
    randomize_classifier(run / "model.safetensors", random)
    effnet("export", run, file)
    predictions = json.loads(effnet("predict", run, data, "--json", "--device", "cpu"))

    session = onnxruntime.InferenceSession(file)
    description = json.loads(session.get_modelmeta().custom_metadata_map["effnet_model"])
    pixels = np.stack([Image.open(prediction["path"]) for prediction in predictions]) / 255
    images = (pixels - description["preprocessing"]["mean"]) / description["preprocessing"]["deviation"]
    (theirs,) = session.run(["probabilities"], {"images": images.transpose(0, 3, 1, 2).astype(np.float32)})
    ours = np.array([[p["probabilities"][name] for name in description["classes"]] for p in predictions])
    return np.abs(theirs - ours).max(), np.ptp(ours, axis=0).max()


def check_example(folder):
    """With the model that compare() has left, it gives effnet's answer for a picture of any depth, or refuses it."""
    example = (ROOT / "docs/export.md").read_text().split("```python")[1].split("```")[0]
    run, references = folder / "run", ROOT / "tests/data/references"
    files = [*references.glob("*.png"), *(references / f"{name}.tif" for name in ["12-of-16-bit", "float", "signed"])]
    answered = set()
    for ours in json.loads(effnet("predict", run, *files, "--json", "--device", "cpu")):
        file, names = pathlib.Path(ours["path"]), {}
        shutil.copy(file, folder / "xray.png")
        try:
            with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
                exec(example, names)
        except ValueError as refusal:
            assert "own decoding" in str(refusal)
            continue
        difference = np.abs(names["probabilities"][0] - list(ours["probabilities"].values())).max()
        assert difference < TOLERANCE, f"the example differs by {difference} for {file.name}"
        answered.add(file.stem)
    assert answered >= {"grey", "rgb", "turned", "8-of-16-bit", "12-of-16-bit", "16-of-16-bit"}, answered
    print(f"the example agrees on {len(answered)} pictures, and refuses {len(files) - len(answered)}")


def main():
    failed = False
    for model, size, options in CASES:
        with tempfile.TemporaryDirectory() as folder:
            difference, spread = compare(pathlib.Path(folder), model, size, options)
            if (model, size, options) == CASES[0]:
                check_example(pathlib.Path(folder))
        print(f"{model} {options}: differ by {difference:.1e}; vary by {spread:.1e} between pictures", flush=True)
        failed |= not (difference < TOLERANCE and spread > 10 * TOLERANCE)
    sys.exit(failed)


if __name__ == "__main__":
    main()
