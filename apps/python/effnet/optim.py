"""Optimizers.

optimizer = effnet.optim.AdamW(network.parameters(), lr=1e-3)
optimizer.zero_grad()
loss.backward()
optimizer.step()
"""

from ._core import SGD, Adam, AdamW, CustomOptimizer, Optimizer, RMSprop, Step, warmup_cosine

__all__ = ["SGD", "Adam", "AdamW", "CustomOptimizer", "Optimizer", "RMSprop", "Step", "warmup_cosine"]
