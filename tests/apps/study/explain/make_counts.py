"""Writes counts.csv: the parameters and multiply-adds of timm's models, by PyTorch's own counter.

python tests/apps/study/explain/make_counts.py > tests/apps/study/explain/counts.csv
"""

import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

MODELS = [
    ("efficientnet_b0", 224),
    ("efficientnet_b1", 240),
    ("efficientnet_b2", 260),
    ("efficientnet_b4", 380),
    ("tf_efficientnet_b3", 300),
    ("tf_efficientnet_b7", 600),
    ("tf_efficientnetv2_b0", 192),
    ("tf_efficientnetv2_b3", 240),
    ("tf_efficientnetv2_s", 300),
    ("efficientnet_lite0", 224),
    ("tf_efficientnet_lite4", 380),
    ("resnet18", 224),
]

print("model,size,parameters,multiply_adds")
for name, size in MODELS:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = timm.create_model(name).eval()
        model(torch.zeros(1, 3, size, size))
    print(name, size, sum(p.numel() for p in model.parameters()), counter.get_total_flops() // 2, sep=",")
