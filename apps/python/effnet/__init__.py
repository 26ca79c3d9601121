"""Fine-tune and evaluate EfficientNets.

    report = effnet.train("xrays", out="run")
    model = effnet.load("run")
    model.predict("chest.png")

The engine underneath is here too: `Tensor` and its ops, `effnet.nn` and `effnet.optim`.
"""

from typing import TYPE_CHECKING

from . import _core, nn, optim
from ._autograd import CustomOp, custom_op, no_grad
from ._core import (
    Diverged,
    Error,
    OutOfMemory,
    Tensor,
    UsageError,
    average_pool,
    binary_cross_entropy,
    concatenate,
    conv2d,
    cross_entropy,
    depthwise_conv2d,
    exp,
    flatten,
    from_dlpack,
    global_average_pool,
    global_max_pool,
    log,
    max_pool,
    maximum,
    mean_squared_error,
    relu,
    relu6,
    seed,
    set_threads,
    sigmoid,
    sigmoid_cross_entropy,
    silu,
    softmax,
    softmax_squared_error,
    sqrt,
    tanh,
    tensor,
)
from ._images import list_images, read_image, write_phantoms
from ._jobs import Report, audit, compare, crossval, evaluate, sweep, train
from ._model import Model, UnfamiliarImages, load, new_model

if TYPE_CHECKING:
    from ._heat_map import HeatMap as HeatMap

__version__ = _core.version

__all__ = [
    "CustomOp",
    "Diverged",
    "Error",
    "Model",
    "OutOfMemory",
    "Report",
    "Tensor",
    "UnfamiliarImages",
    "UsageError",
    "audit",
    "average_pool",
    "binary_cross_entropy",
    "compare",
    "concatenate",
    "conv2d",
    "cross_entropy",
    "crossval",
    "custom_op",
    "depthwise_conv2d",
    "evaluate",
    "exp",
    "flatten",
    "from_dlpack",
    "global_average_pool",
    "global_max_pool",
    "list_images",
    "load",
    "log",
    "max_pool",
    "maximum",
    "mean_squared_error",
    "new_model",
    "nn",
    "no_grad",
    "optim",
    "read_image",
    "relu",
    "relu6",
    "seed",
    "set_threads",
    "sigmoid",
    "sigmoid_cross_entropy",
    "silu",
    "softmax",
    "softmax_squared_error",
    "sqrt",
    "sweep",
    "tanh",
    "tensor",
    "train",
    "write_phantoms",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """NumPy takes longer to import than all of this, so what needs it waits for its first use."""
        if name != "HeatMap":
            raise AttributeError(f"module 'effnet' has no attribute {name!r}")
        from ._heat_map import HeatMap

        return HeatMap
