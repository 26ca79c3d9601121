"""Tensors, autograd, modules and optimizers, against NumPy and against finite differences."""

import copy
import gc
import weakref

import effnet
import numpy as np
import pytest
from effnet import nn, optim

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@effnet.custom_op
def softplus(x, beta=1):
    return np.logaddexp(0, beta * x.numpy()) / beta


@softplus.backward
def softplus_backward(grad, output, x, beta=1):
    return grad * effnet.sigmoid(beta * x)


OTHER = normal(3, 4)
EXPRESSIONS = {  # of a tensor, and of an array where that differs
    "arithmetic": (lambda x: (2 - x) * OTHER / (3 + x * x) + 1 / (9 - x) - np.float32(2) * -x, None),
    "array first": (lambda x: OTHER * x - OTHER[0], None),
    "powers": (lambda x: x**3 + (x**2 + 1) ** -1.5 + (abs(x) + 1) ** 0.5, None),
    "products": (lambda x: OTHER.T @ (x @ x.T) @ OTHER, None),
    "reductions": (lambda x: x.sum(0) * x.mean(axis=(1,), keepdims=True) + x.max(), None),
    "indices": (lambda x: x[1:, None, -1] * x[..., 0:2][0] + x.reshape(2, -1)[1, 2], None),
    "copies": (lambda x: x.clone() * x.to("cpu")[:], lambda x: x * x),
    "masks": (lambda x: x * (x > 0) + (x <= OTHER) + (x != x), None),
    "joined": (lambda x: effnet.concatenate([x, OTHER], 1), lambda x: np.concatenate([x, OTHER], 1)),
    "silu": (effnet.silu, lambda x: x / (1 + np.exp(-x))),
    "softmax": (effnet.softmax, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "custom": (lambda x: softplus(x * 2, beta=3), lambda x: np.logaddexp(0, 6 * x) / 3),
    "loss": (
        lambda x: effnet.cross_entropy(x, np.array([3, 0, 1], np.uint8)),
        lambda x: np.mean(np.log(np.exp(x).sum(1)) - x[[0, 1, 2], [3, 0, 1]]),
    ),
    "findings": (
        lambda x: effnet.binary_cross_entropy(x, (OTHER > 0).astype(int)),
        lambda x: np.mean(np.logaddexp(0, x) - x * (OTHER > 0)),
    ),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_gradients(name):
    of_tensor, of_array = EXPRESSIONS[name]
    of_array = of_array or of_tensor
    values = np.random.default_rng(1).standard_normal((3, 4), np.float32).astype(np.float64)
    x = effnet.tensor(values, requires_grad=True)
    y = of_tensor(x)
    np.testing.assert_allclose(y, of_array(values), rtol=1e-5, atol=1e-5)
    y.backward(weights := normal(*y.shape))
    steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
    slopes = [np.sum((of_array(values + step) - of_array(values - step)) * weights) / 2e-6 for step in steps]
    np.testing.assert_allclose(x.grad.numpy().ravel(), slopes, rtol=1e-4, atol=1e-4)


def test_convolution_and_pooling():
    images, weight = normal(2, 6, 6, 3), normal(4, 2, 2, 3)
    windows = images.reshape(2, 3, 2, 3, 2, 3)
    np.testing.assert_allclose(
        effnet.conv2d(images, weight, 2, "none"), np.einsum("niujvc,ouvc->nijo", windows, weight), atol=1e-5
    )
    np.testing.assert_array_equal(effnet.max_pool(images, 2), windows.max(axis=(2, 4)))
    np.testing.assert_allclose(effnet.average_pool(images, (2, 2)), windows.mean(axis=(2, 4)), atol=1e-6)


def test_types_and_conversions():
    assert [effnet.tensor(each).dtype for each in ([1], [1.0], [True], np.uint8(1))] == [
        "int32",
        "float32",
        "float32",
        "uint8",
    ]
    labels = effnet.tensor([4, 5, 6])
    assert (labels[1:].dtype, int(labels[[2]]), len(labels), f"{labels.mean():.1f}") == ("int32", 6, 3, "5.0")
    assert [row.shape for row in effnet.tensor(OTHER)] == [(4,)] * 3
    assert repr(copy.deepcopy(nn.Parameter([1, 2]))) == "Tensor([1., 2.], requires_grad=True)"
    for wrong in ("a", [[1], [1, 2]], [], [2**40], 1j, None):
        with pytest.raises((TypeError, ValueError, effnet.Error)):
            effnet.tensor(wrong)


def test_memory_is_shared_both_ways():
    array = normal(101)[1:].reshape(1, 5, 5, 4)  # not aligned to a vector
    x = effnet.from_dlpack(array, copy=False)
    assert all(np.shares_memory(array, back) for back in (np.from_dlpack(x), np.asarray(x), x.numpy()))
    assert not any(
        np.shares_memory(array, own) for own in (np.array(x), np.from_dlpack(x, copy=True), effnet.tensor(x))
    )
    block = nn.MBConv(4, 4).eval()
    np.testing.assert_array_equal(block(x), block(array.copy()))

    expected, alive = array.copy(), weakref.ref(array)
    del array
    assert alive() is not None
    view = (x * 1).numpy()
    del x
    assert alive() is None
    effnet.tensor(np.zeros_like(expected))  # would take the memory, if that had been freed
    np.testing.assert_array_equal(view, expected)


@pytest.mark.parametrize("array", [OTHER.T, OTHER.astype(np.float64), np.broadcast_to(OTHER, (3, 4))])
def test_what_cannot_be_shared_is_copied(array):
    np.testing.assert_array_equal(effnet.from_dlpack(array), array)
    with pytest.raises(BufferError):
        effnet.from_dlpack(array, copy=False)


def test_changes_in_place():
    w = effnet.tensor([1.0, 2.0], requires_grad=True)
    loss = (w * w).sum()
    w.numpy()  # looking is no change
    loss.backward()
    with pytest.raises(effnet.Error, match="no_grad"):
        w -= w.grad
    with effnet.no_grad():
        for each in [w]:
            each -= 0.25 * each.grad
    w.grad = None
    assert (w.numpy().tolist(), w.grad.numpy().tolist()) == ([0.5, 1], [0, 0])

    y = w * w
    with pytest.raises(effnet.Error, match="result of an op"):
        y[0] = 0
    w[0] = 3
    with pytest.raises(effnet.Error, match="changed in place"):
        y.sum().backward()


def test_no_grad_ends_with_its_scope():
    w = nn.Parameter(1.0)
    with pytest.raises(ZeroDivisionError), effnet.no_grad():
        assert not (w * 2).requires_grad
        raise ZeroDivisionError
    assert (w * 2).requires_grad


@pytest.mark.parametrize(
    ("backward", "error"),
    [
        (lambda grad, output, x: 1 / 0, ZeroDivisionError),
        (lambda grad, output, x: np.zeros(7), effnet.Error),
        (lambda grad, output, x: (grad, grad), effnet.Error),
        (lambda grad, output, x: None, effnet.Error),
        (lambda grad, output, x: "text", TypeError),
    ],
)
def test_a_faulty_backward_raises_and_leaves_autograd_usable(backward, error):
    op, w = effnet.custom_op(lambda x: x * 2), nn.Parameter([1.0, 2.0])
    op.backward(backward)
    with pytest.raises(error):
        op(w * 1).sum().backward()
    (w * 3).sum().backward()
    assert w.grad.numpy().tolist() == [3, 3]


class Net(nn.Module):
    def __init__(self):
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm(8), softplus)
        self.blocks = [nn.FusedMBConv(8, 8), nn.MBConv(8, 16, stride=2)]
        self.scale = nn.Parameter(np.ones(16))
        self.calls = nn.Buffer(0.0)
        self.last = nn.Linear(16, 2)
        self.last.owner = self

    def forward(self, x):
        self.calls = self.calls + 1
        x = self.first(x)
        for block in self.blocks:
            x = block(x)
        return self.last(effnet.global_average_pool(x) * self.scale)


class Lion(optim.CustomOptimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, lr, keeps=["momentum"])

    def update(self, step, weights, kept):
        weights -= step.rate * np.sign((0.9 * kept["momentum"] + 0.1 * step.gradient).numpy())
        kept["momentum"] = 0.99 * kept["momentum"] + 0.01 * step.gradient
        return weights


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, Lion])
def test_a_module_of_ones_own_learns_and_resumes(kind):
    images, labels = np.random.default_rng(2).standard_normal((4, 8, 8, 3)), [0, 1, 1, 0]

    def train(network, optimizer, steps):
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := effnet.cross_entropy(network(images), labels)).backward()
            optimizer.step()
        return loss.item()

    effnet.seed(0)
    network, twin = Net(), Net()
    optimizer, other = (kind(each.parameters(), lr=0.3 if kind is optim.SGD else 0.01) for each in (network, twin))
    first = train(network, optimizer, 2)
    twin.load_state(network.state())
    other.load_state(optimizer.state())
    assert train(network, optimizer, 20) == train(twin, other, 20) < first / 2
    assert network.state()["calls"] == 22


def test_a_scaled_loss_is_the_loss_itself_on_the_cpu():
    weight = effnet.tensor([1.0, 2.0], requires_grad=True)
    optimizer = optim.SGD([weight], lr=0.25)
    loss = optimizer.scaled(lambda: (weight * weight).sum())
    loss.backward()
    optimizer.step()
    assert (loss.item(), weight.numpy().tolist()) == (5, [0.5, 1])
    with pytest.raises(ZeroDivisionError):
        optimizer.scaled(lambda: 1 / 0)


def test_names_modes_and_freezing():
    network = Net()
    state = network.state()
    assert {"first.0.weight", "first.1.running_var", "blocks.1.se.conv_reduce.bias", "scale", "calls"} < set(state)
    assert (state["first.0.weight"].shape, network.first[0].weight.shape) == ((8, 3, 3, 3), (8, 3, 3, 3))
    assert network["blocks.1.conv_dw.weight"].shape == (3, 3, 48)
    assert "blocks.1: MBConv" in repr(network)
    assert not network.eval().blocks[1].bn1.training
    network.train().freeze()
    assert not network.training and not any(each.requires_grad for each in network.parameters())
    assert all(each.requires_grad for each in network.freeze(False).parameters())
    network.last.weight = 0
    assert not network.state()["last.weight"].any()
    with pytest.raises(AttributeError, match="built into"):
        network.blocks[1].se = nn.Dropout(0.5)
    with pytest.raises(effnet.Error, match="scale is missing"):
        network.load_state({name: values for name, values in state.items() if name != "scale"})


def test_activations_of_a_fused_block():
    network, images = Net().eval(), normal(2, 8, 8, 3)
    seen = network.activations(images)
    np.testing.assert_allclose(seen["last"], network(images), atol=1e-5)
    wide = effnet.silu(seen["blocks.1.bn1"])
    np.testing.assert_array_equal(
        seen["blocks.1.conv_dw"], effnet.depthwise_conv2d(wide, network["blocks.1.conv_dw.weight"], 2)
    )
    assert list(network.activations(images, "first.1")) == ["first.1"]
    with pytest.raises(effnet.UsageError, match="no layer"):
        network.activations(images, ["third"])


def test_a_layer_can_be_subclassed_and_its_errors_pass():
    class Doubled(nn.Linear):
        def forward(self, x, fail=False):
            if fail:
                raise KeyError("mine")
            return 2 * super().forward(x)

    layer = Doubled(4, 2)
    np.testing.assert_allclose(layer(OTHER), 2 * OTHER @ layer.weight.numpy().T, atol=1e-5)
    with pytest.raises(KeyError, match="mine"):
        nn.Sequential(lambda x: layer(x, fail=True)).activations(OTHER)
    with pytest.raises(effnet.Error, match="no forward"):
        nn.Module()(OTHER)
    with pytest.raises(effnet.Error, match="takes a batch"):
        nn.StochasticDepth(0.5)(1.0)


def test_cycles_are_collected():
    network = Net()
    network.optimizer = Lion(network.parameters(), 0.1)
    network.optimizer.network = network
    network.output = network(normal(2, 8, 8, 3))
    alive = weakref.ref(network)
    del network
    gc.collect()
    assert alive() is None


def test_a_block_against_timms():
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    theirs = timm.create_model("efficientnet_b0").blocks[2][1]
    ours = nn.MBConv(40, 40, kernel=5)
    ours.load_state(theirs.state_dict())
    images = torch.randn(2, 9, 9, 40)
    x = effnet.from_dlpack(images, copy=False)
    x.requires_grad = True
    assert torch.from_dlpack(x).data_ptr() == images.data_ptr()
    y, expected = ours(x), theirs(images.requires_grad_().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    torch.testing.assert_close(torch.from_dlpack(y), expected, atol=1e-4, rtol=1e-4)
    (y**2).sum().backward()
    (expected**2).sum().backward()
    torch.testing.assert_close(torch.from_dlpack(x.grad), images.grad, atol=1e-3, rtol=1e-3)
    halved = effnet.from_dlpack(images.detach().bfloat16(), copy=False)
    assert torch.equal(torch.from_dlpack(halved * 1), images.detach().bfloat16().float())
