"""Converts a PyTorch checkpoint to a safetensors file that effnet reads. Needs the torch and safetensors packages.

    python models/convert_pth.py efficientnet_b0.pth efficientnet_b0.safetensors

The checkpoint is loaded with weights_only, which refuses one that would run code.
"""

import argparse
import pathlib
import pickle
import sys

import torch  # type: ignore[import-not-found, unused-ignore]
from safetensors.torch import save  # type: ignore[import-not-found, unused-ignore]

# Where training scripts keep the weights, beside the optimizer's state and the epoch.
NESTING_KEYS = ("state_dict", "model_state_dict", "model")
# What DataParallel, torch.compile and Lightning modules put before every name.
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=pathlib.Path, help="a .pth, .pt, .ckpt or .bin file")
    parser.add_argument("output", type=pathlib.Path, help="the .safetensors file to make")
    arguments = parser.parse_args()
    try:
        weights = weights_in(torch.load(arguments.checkpoint, map_location="cpu", weights_only=True))
        content = save(weights, {"format": "pt"})
        with arguments.output.open("xb") as output:
            output.write(content)
    except pickle.UnpicklingError:
        sys.exit(f"{arguments.checkpoint} is damaged or holds more than weights. Save model.state_dict() alone")
    except (OSError, EOFError, RuntimeError, TypeError, ValueError) as error:
        sys.exit(f"cannot convert {arguments.checkpoint}: {error}")
    print(f"wrote {len(weights)} tensors to {arguments.output}")


if __name__ == "__main__":
    main()
