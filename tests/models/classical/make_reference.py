"""Writes reference.safetensors: two small problems, and the probabilities that scikit-learn and XGBoost give."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[2] / "bench" / "peers"))
from classical import peer_probabilities, peers  # noqa: E402

TRAIN, ASKED, FEATURES = 150, 40, 5

random = np.random.default_rng(0)
tensors = {}
for classes in (2, 3):
    # Overlapping classes of unequal sizes, in features of very different scales.
    shares = np.arange(2, 2 + classes)
    labels = random.choice(classes, TRAIN + ASKED, p=shares / shares.sum()).astype(np.int32)
    points = random.normal(size=(classes, FEATURES))[labels] * 0.8 + random.normal(size=(len(labels), FEATURES))
    features = ((points + 3) * 10.0 ** np.arange(-2, 3)).astype(np.float32)
    train, asked = features[:TRAIN], features[TRAIN:]
    tensors |= {f"{classes}.features": train, f"{classes}.labels": labels[:TRAIN], f"{classes}.asked": asked}
    for name in peers(1):
        probabilities = peer_probabilities(name, train, labels[:TRAIN], asked)
        tensors[f"{classes}.{name}"] = np.ascontiguousarray(probabilities, dtype=np.float16)
save_file(tensors, HERE / "reference.safetensors")
