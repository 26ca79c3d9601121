"""Fine-tunes timm's pretrained EfficientNet-B0 on the CPU with a usual recipe: the accuracy and the time to beat.

    python bench/peers/finetune.py DATA [--seeds 5]    DATA has train/ and test/ of class folders; one run a seed
    python bench/peers/finetune.py LABELS.csv          five folds, stratified and grouped by patient

Copies of test images are dropped from training. The epoch is chosen on 15% of the training data. Each run prints a
line of JSON, and its seconds include decoding all images.
"""

import argparse
import copy
import csv
import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy
import timm
import timm.optim
import torch
from PIL import Image
from sklearn.model_selection import StratifiedGroupKFold, train_test_split
from torchvision.transforms import v2

BATCH = 32
SMOOTHING = 0.1
AUGMENT = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(10, (0.05, 0.05), (0.9, 1.1), interpolation=v2.InterpolationMode.BILINEAR),
        v2.ColorJitter(0.2, 0.2),
    ]
)
NORMALISE = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)

Split = tuple[list[int], list[int]]  # the training and the test images


def decode(paths: list[Path]) -> torch.Tensor:
    resized = (Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC) for path in paths)
    return torch.stack([v2.functional.pil_to_tensor(image) for image in resized])


def as_input(images: torch.Tensor) -> torch.Tensor:
    normalised: torch.Tensor = NORMALISE(images)
    return normalised.contiguous(memory_format=torch.channels_last)


def logits(model: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return torch.cat([model.eval()(as_input(part)) for part in torch.split(images, BATCH)])


def fit(images: torch.Tensor, labels: torch.Tensor, seed: int, options: argparse.Namespace) -> torch.nn.Module:
    torch.manual_seed(seed)
    train, val = map(
        torch.tensor, train_test_split(range(len(labels)), test_size=0.15, stratify=labels, random_state=seed)
    )
    model = timm.create_model(
        "efficientnet_b0.ra_in1k", pretrained=True, num_classes=int(labels.max()) + 1, drop_rate=0.2
    )
    model = model.to(memory_format=torch.channels_last)
    if options.head == "zero":
        torch.nn.init.zeros_(model.classifier.weight)
    optimizer = torch.optim.AdamW(timm.optim.param_groups_weight_decay(model, 0.01), options.lr, fused=True)
    steps = max(len(train) // BATCH, 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, options.lr, total_steps=options.epochs * steps, pct_start=0.1, cycle_momentum=False
    )
    best_loss, best_state = float("inf"), model.state_dict()
    for _ in range(options.epochs):
        for batch in torch.split(train[torch.randperm(len(train))], BATCH)[:steps]:
            output = model.train()(as_input(torch.stack([AUGMENT(image) for image in images[batch]])))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(output, labels[batch], label_smoothing=SMOOTHING).backward()
            optimizer.step()
            schedule.step()
        loss = float(
            torch.nn.functional.cross_entropy(logits(model, images[val]), labels[val], label_smoothing=SMOOTHING)
        )
        if loss < best_loss:
            best_loss, best_state = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model


def own_split(paths: list[Path]) -> Split:
    digests = [hashlib.sha256(path.read_bytes()).digest() for path in paths]
    test = [index for index, path in enumerate(paths) if path.parts[-3] == "test"]
    in_test = {digests[index] for index in test}
    return list({digest: index for index, digest in enumerate(digests) if digest not in in_test}.values()), test


def folds(names: list[str], groups: list[str]) -> Iterator[Split]:
    for train, test in StratifiedGroupKFold(5, shuffle=True, random_state=0).split(names, names, groups):
        yield train.tolist(), test.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--head", choices=["zero", "timm"], default="zero", help="how the new classifier starts")
    options = parser.parse_args()

    if options.data.is_dir():
        paths = sorted(options.data.glob("*/*/*"))
        names = [path.parent.name for path in paths]
        splits = [own_split(paths)] * options.seeds
        if not all(splits[0]):
            parser.error(f"{options.data} needs train/ and test/, each with a folder of images for each class")
    else:
        with options.data.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        paths, names = [options.data.parent / row["path"] for row in rows], [row["label"] for row in rows]
        splits = list(folds(names, [row.get("patient") or row["path"] for row in rows]))

    start = time.perf_counter()
    images, labels = decode(paths), torch.tensor(numpy.unique(names, return_inverse=True)[1])
    seconds_decoding = time.perf_counter() - start
    for seed, (train, test) in enumerate(splits):
        start = time.perf_counter()
        model = fit(images[train], labels[train], seed, options)
        correct = int((logits(model, images[test]).argmax(1) == labels[test]).sum())
        seconds = round(time.perf_counter() - start + seconds_decoding, 1)
        result = {"seed": seed, "correct": correct, "count": len(test), "accuracy": round(correct / len(test), 4)}
        print(json.dumps({**result, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
