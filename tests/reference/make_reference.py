"""Writes the values that the tests compare effnet with, from PyTorch, timm, torchvision and transformers.

    python tests/reference/make_reference.py

Inputs and weights come from a formula that tests/models/reference.cpp also computes, and a tensor of results is kept
as a sketch of four numbers, so the files stay small. Everything but the published models runs in fp64, so that the
tests see effnet's rounding alone.
"""

import collections
import math
import pathlib

import numpy as np
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from safetensors.torch import save_file
from timm.layers import Conv2dSame, ConvNormAct, SelectAdaptivePool2d
from timm.models.efficientnet import _gen_efficientnet
from timm.optim import RMSpropTF, param_groups_weight_decay

FOLDER = pathlib.Path(__file__).parent


def formula(name, shape, low=-1.0, high=1.0):
    """Uniform values: SplitMix64, seeded with the FNV-1a hash of the name."""
    key = 0xCBF29CE484222325
    for byte in name.encode():
        key = (key ^ byte) * 0x100000001B3 % 2**64
    x = np.uint64(key) + np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    uniform = ((x ^ (x >> np.uint64(31))) >> np.uint64(40)).astype(np.float64) / 2**24
    return torch.from_numpy(low + (high - low) * uniform).float().double().reshape(shape)


def formula_weight(name, shape):
    if len(shape) > 1:
        bound = math.sqrt(6 / math.prod(shape[1:]))
        return formula(name, shape, -bound, bound)
    return (
        formula(name, shape, 0.5, 1.5) if name.endswith(("weight", "running_var")) else formula(name, shape, -0.2, 0.2)
    )


def with_formula_weights(model):
    state = {name: formula_weight(name, t.shape) for name, t in model.state_dict().items() if t.is_floating_point()}
    model.double().load_state_dict(state, strict=False)
    return model


def formula_images(count, size):
    """Waves and a little noise, as NCHW. Noise alone would drive a trained network far outside its usual range."""
    n, i, j, c = torch.meshgrid(*(torch.arange(k).double() for k in (count, size, size, 3)), indexing="ij")
    waves = torch.sin(0.05 * (n + 1) * i + c) * torch.cos(0.03 * (c + 1) * j + n)
    return (waves + formula("images", waves.shape, -0.2, 0.2)).float().double().permute(0, 3, 1, 2)


def sketch(tensor):
    """The norm, and three random projections that an error moves by about the error's own norm."""
    flat = tensor.detach().flatten()
    return torch.cat([flat.norm()[None], formula("sketch", (3, len(flat)), -math.sqrt(3), math.sqrt(3)) @ flat])


def sketches(tensors):
    return torch.stack([sketch(tensors[name]) for name in sorted(tensors)])


def floating_state(model):
    return {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}


def gradients_and_statistics(model):
    return floating_state(model) | {name: parameter.grad for name, parameter in model.named_parameters()}


def published_logits():
    sizes = {"efficientnet_b0.ra_in1k": 224, "efficientnet_b4.ra2_in1k": 320, "tf_efficientnet_b0.ns_jft_in1k": 171}
    sizes |= {
        "tf_efficientnetv2_b0.in1k": 171,
        "tf_efficientnetv2_s.in21k_ft_in1k": 130,
        "efficientnet_lite0.ra_in1k": 224,
    }
    for name, size in sizes.items():
        yield f"timm/{name}", timm.create_model(name, pretrained=True).eval()(formula_images(1, size).float())


def parameter_counts():
    patterns = ["efficientnet_b[0-7]", "efficientnet_lite?", "efficientnetv2_[sml]"]
    for name in timm.list_models([*patterns, *(f"tf_{pattern}" for pattern in patterns), "tf_efficientnetv2_b?"]):
        with torch.device("meta"):
            model = timm.create_model(name)
        yield f"{name}/parameters", torch.tensor([sum(p.numel() for p in model.parameters())])


def with_quiet_branches(model, last_scale):
    """Otherwise the values double with every block."""
    for key, tensor in model.state_dict().items():
        if key.endswith(last_scale):
            tensor *= 0.125
    return model


def other_names():
    images = formula_images(2, 64)
    yield "torchvision", with_formula_weights(torchvision.models.efficientnet_b1(num_classes=5)).eval()(images)
    v2 = with_formula_weights(torchvision.models.efficientnet_v2_s(num_classes=5))
    yield "torchvision_v2", with_quiet_branches(v2, "block.3.1.weight").eval()(images)
    config = transformers.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.1, hidden_dim=1280, num_labels=5
    )
    model = with_formula_weights(transformers.EfficientNetForImageClassification(config))
    yield "transformers", model.eval()(images).logits


def network_gradients():
    """At depth 1.1 the first stage has a block with a skip and no expansion."""
    for variant, options in {"efficientnet_b0": {}, "tf_efficientnet_b0": {"bn_eps": 1e-3, "pad_type": "same"}}.items():
        for statistics in ("batch", "frozen"):
            model = with_formula_weights(_gen_efficientnet(variant, 0.25, 1.1, num_classes=3, **options))
            logits = model.train(statistics == "batch")(formula_images(4, 70))
            F.cross_entropy(logits, torch.tensor([0, 2, 1, 2]), label_smoothing=0.1).backward()
            yield f"{variant}/{statistics}/logits", logits
            yield f"{variant}/{statistics}/gradients_and_statistics", sketches(gradients_and_statistics(model))


def other_published_logits():
    for name in ("resnet18.a1_in1k", "resnet50.a1_in1k", "inception_v3.tv_in1k", "inception_resnet_v2.tf_in1k"):
        yield f"timm/{name}", timm.create_model(name, pretrained=True).eval()(formula_images(1, 113).float())


def other_network(name):
    if name != "small_cnn":
        return timm.create_model(name, num_classes=3)
    layers = collections.OrderedDict()
    for stage, (inputs, outputs) in enumerate([(3, 16), (16, 32), (32, 64)], 1):
        layers |= {f"stage{stage}": ConvNormAct(inputs, outputs, 3), f"pool{stage}": torch.nn.MaxPool2d(2)}
    layers |= {"pool": SelectAdaptivePool2d(pool_type="avg", flatten=True), "classifier": torch.nn.Linear(64, 3)}
    return torch.nn.Sequential(layers)


def safest_images(model, shape):
    """Of 16 inputs, the number of the one that keeps all ReLUs farthest from their kinks.

    A value that is within fp32's rounding of one can get the other slope, which moves every gradient before it by far
    more than rounding does.
    """
    margins = [1.0]

    def note_margin(relu, inputs):
        x = inputs[0]
        kinks = (0, 6) if isinstance(relu, torch.nn.ReLU6) else (0,)
        margins.extend(((x - kink).abs().min() / x.std()).item() for kink in kinks)

    hooks = [
        relu.register_forward_pre_hook(note_margin)
        for relu in model.modules()
        if isinstance(relu, torch.nn.ReLU | torch.nn.ReLU6)
    ]

    def margin(number):
        del margins[1:]
        with torch.no_grad():
            model(formula(f"images{number}", shape).permute(0, 3, 1, 2))
        return min(margins)

    best = max(range(16), key=margin)
    for hook in hooks:
        hook.remove()
    return best


def other_gradients():
    """Tensors of over 50,000 values are left out, to save the tests time. Every layer has smaller ones."""
    cases = [("small_cnn", 3, 21), ("resnet18", 3, 35), ("resnet50", 1, 33), ("resnet101", 1, 32)]
    cases += [("tf_efficientnetv2_b0", 4, 70), ("efficientnet_lite0", 1, 33)]
    for name, count, size in [*cases, ("inception_v3", 1, 75), ("inception_resnet_v2", 1, 75)]:
        model = with_quiet_branches(with_formula_weights(other_network(name)), "bn3.weight").train(count > 1)
        start, shape = {key: tensor.clone() for key, tensor in model.state_dict().items()}, (count, size, size, 3)
        number = safest_images(model, shape)
        model.load_state_dict(start)
        logits = model(formula(f"images{number}", shape).permute(0, 3, 1, 2))
        logits.backward(formula("logits_grad", logits.shape))
        small = {key: tensor for key, tensor in gradients_and_statistics(model).items() if tensor.numel() <= 50_000}
        yield f"{name}/images", torch.tensor([number, count, size]).float()
        yield f"{name}/logits", logits
        yield f"{name}/gradients_and_statistics", sketches(small)


def op_gradients():
    ops = {
        "conv_3x3": torch.nn.Conv2d(4, 6, 3, padding=1),
        "conv_5x5_same": Conv2dSame(4, 6, 5, stride=2),
        "conv_1x7": torch.nn.Conv2d(4, 6, (1, 7), padding=(0, 3)),
        "conv_1x1": torch.nn.Conv2d(4, 6, 1),
        "depthwise": torch.nn.Conv2d(4, 4, 3, stride=2, padding=1, groups=4, bias=False),
        "max_pool": torch.nn.MaxPool2d(3, 2, 1),
        "average_pool": torch.nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        "average_pool_with_padding": torch.nn.AvgPool2d(3, 1, 1),
        "global_average_pool": torch.nn.AdaptiveAvgPool2d(1),
    }
    for name, op in ops.items():
        x = formula("x", (2, 9, 8, 4)).requires_grad_()
        y = with_formula_weights(op)(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        y.backward(formula("y_grad", y.shape))
        yield f"op/{name}", sketches(gradients_and_statistics(op) | {"x": x.grad, "y": y})


def loss_gradients():
    labels, smoothing = torch.tensor([0, 3, 1, 1, 2, 0]), 0.11
    weights = torch.tensor([0.5, 2, 1, 3]).double()
    targets = (1 - smoothing) * F.one_hot(labels).double() + smoothing / 4

    def weighted(errors):
        return errors.mean(1) @ weights[labels] / weights[labels].sum()

    losses = {
        "cross_entropy": lambda x: F.cross_entropy(x, labels),
        "smoothed_weighted": lambda x: F.cross_entropy(x, labels, weights, label_smoothing=smoothing),
        "sigmoid": lambda x: weighted(F.binary_cross_entropy_with_logits(x, targets, reduction="none")),
        "squared_error": lambda x: weighted(F.mse_loss(x.softmax(1), targets, reduction="none")),
    }
    for name, loss_of in losses.items():
        logits = formula("logits", (6, 4), -4, 4).requires_grad_()
        loss = loss_of(logits)
        loss.backward()
        yield f"loss/{name}", sketches({"loss": loss, "logits": logits.grad})


def optimizer_steps():
    """Ten steps with weight decay 0.1, which biases and norms are spared. The result is how far each tensor moved."""
    optimizers = {
        "sgd": lambda groups: torch.optim.SGD(groups, lr=0.1),
        "momentum": lambda groups: torch.optim.SGD(groups, lr=0.1, momentum=0.9),
        "nesterov": lambda groups: torch.optim.SGD(groups, lr=0.1, momentum=0.9, nesterov=True),
        "clipped": lambda groups: torch.optim.SGD(groups, lr=0.1, momentum=0.9),
        "adam": lambda groups: torch.optim.Adam(groups, lr=0.01),
        "adamw": lambda groups: torch.optim.AdamW(groups, lr=0.01),
        "rmsprop": lambda groups: torch.optim.RMSprop(groups, lr=0.01, alpha=0.99, eps=1e-8, momentum=0.9),
        "rmsprop_tf": lambda groups: RMSpropTF(groups, lr=0.01, alpha=0.9, eps=1e-3, momentum=0.9),
    }
    for name, make in optimizers.items():
        layers = [torch.nn.Linear(6, 8), torch.nn.SiLU(), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 3)]
        model = with_formula_weights(torch.nn.Sequential(*layers))
        optimizer = make(param_groups_weight_decay(model, 0.1))
        for step in range(10):
            if step == 5:  # tells the two ways of keeping a momentum apart
                for group in optimizer.param_groups:
                    group["lr"] /= 2
            optimizer.zero_grad()
            F.cross_entropy(model(formula(f"batch{step}", (9, 6))), torch.arange(9) % 3).backward()
            if name == "clipped":
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        moves = {key: tensor - formula_weight(key, tensor.shape) for key, tensor in floating_state(model).items()}
        yield f"optimizer/{name}", sketches(moves)


def main():
    parts = published_logits, parameter_counts, other_names, network_gradients, op_gradients, loss_gradients
    parts += optimizer_steps, other_published_logits, other_gradients
    values = {name: tensor.detach() for part in parts for name, tensor in part()}
    values = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in values.items()}
    versions = " ".join(f"{p.__name__}=={p.__version__}" for p in (torch, timm, torchvision, transformers))
    save_file(values, FOLDER / "pytorch.safetensors", {"versions": versions})

    types = {
        name: torch.tensor([[0.5, -1.25], [3, 1024]], dtype=getattr(torch, name))
        for name in ("float64", "float32", "float16", "bfloat16")
    } | {name: torch.tensor([0, 7, 200], dtype=getattr(torch, name)) for name in ("int64", "int32", "uint8")}
    save_file(types, FOLDER / "types.safetensors", {"format": "pt"})


if __name__ == "__main__":
    main()
