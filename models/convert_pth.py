"""Converts a PyTorch checkpoint to a safetensors file that effnet reads. Needs the torch and safetensors packages.

    python models/convert_pth.py efficientnet_b0.pth efficientnet_b0.safetensors

The checkpoint is loaded with weights_only, which refuses one that would run code.
"""

import argparse
import json
import pathlib
import pickle
import sys

import torch  # type: ignore[import-not-found, unused-ignore]
from safetensors.torch import save  # type: ignore[import-not-found, unused-ignore]

# Where training scripts keep the weights, beside the optimizer's state and the epoch. As in timm, the moving
# average of the weights comes first: it is the one whose score chose the checkpoint.
NESTING_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model")
# What DataParallel, torch.compile and Lightning modules put before every name.
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")
# The arguments of timm's training script that change what the model computes. The others hold paths, and are left out.
TIMM_ARGUMENTS = ("model", "img_size", "input_size", "mean", "std", "crop_pct", "interpolation", "gp", "bn_eps")


def weights_in(checkpoint: object) -> dict[str, torch.Tensor]:
    if not isinstance(checkpoint, dict) or not checkpoint:
        raise ValueError("it holds no state dict")
    for key in NESTING_KEYS:
        if isinstance(checkpoint.get(key), dict):
            return weights_in(checkpoint[key])
    for name, value in checkpoint.items():
        if not isinstance(name, str) or not isinstance(value, torch.Tensor):
            raise TypeError(f"its entry {name} is not a tensor. Save model.state_dict() alone")
    for prefix in WRAPPER_PREFIXES:
        if all(name.startswith(prefix) for name in checkpoint):
            return weights_in({name.removeprefix(prefix): value for name, value in checkpoint.items()})
    # safetensors takes neither shared nor strided storage.
    return {name: value.clone(memory_format=torch.contiguous_format) for name, value in checkpoint.items()}


def metadata_of(checkpoint: dict[str, object]) -> dict[str, str]:
    arguments = checkpoint.get("args")
    if "arch" not in checkpoint or not isinstance(arguments, argparse.Namespace):
        return {"format": "pt"}
    given = {name: getattr(arguments, name) for name in TIMM_ARGUMENTS if getattr(arguments, name, None)}
    return {"format": "pt", "timm_arguments": json.dumps({"model": checkpoint["arch"]} | given)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=pathlib.Path, help="a .pth, .pth.tar, .pt, .ckpt or .bin file")
    parser.add_argument("output", type=pathlib.Path, help="the .safetensors file to make")
    arguments = parser.parse_args()
    try:
        torch.serialization.add_safe_globals([argparse.Namespace])  # plain data, which timm's script saves
        checkpoint = torch.load(arguments.checkpoint, map_location="cpu", weights_only=True)
        weights = weights_in(checkpoint)
        content = save(weights, metadata_of(checkpoint))
        with arguments.output.open("xb") as output:
            output.write(content)
    except pickle.UnpicklingError:
        sys.exit(f"{arguments.checkpoint} is damaged or holds more than weights. Save model.state_dict() alone")
    except (OSError, EOFError, RuntimeError, TypeError, ValueError) as error:
        sys.exit(f"cannot convert {arguments.checkpoint}: {error}")
    print(f"wrote {len(weights)} tensors to {arguments.output}")


if __name__ == "__main__":
    main()
