from __future__ import annotations

import contextlib
import itertools
import json
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from . import _core, nn
from ._console import Console, run_job
from ._core import KeyUse, Tensor, UsageError
from ._images import Images, source_of, sources_of
from ._settings import PathName, given, path_text, takes

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

    from . import _keys
    from ._heat_map import HeatMap

Part = TypeVar("Part")


class UnfamiliarImages(UserWarning):
    """Some images are unlike those that the model was trained on."""


def _joined(parts: list[Tensor], columns_if_none: int) -> NDArray[float32]:
    if len(parts) == 1:
        return parts[0].numpy()
    import numpy as np

    return np.concatenate([part.numpy() for part in parts] or [np.empty((0, columns_if_none), np.float32)])


class Model:
    """A model that is ready to answer, from load() or new_model(). Any number of threads may use it.

    An image is a path, a file's bytes, an open file, an array or a Pillow image. Several are a folder, a table of
    paths, an array with four axes, or any list or generator of images.
    """

    name: str
    """The kind of model, such as "efficientnet_b0"."""
    classes: list[str]
    """In the order of the probabilities."""
    size: int
    """The side of the network's input."""
    has_findings: bool
    """Whether an image may be of any number of the classes. The probabilities then need not add up to 1."""
    thresholds: dict[str, float]
    """The probabilities from which the positive class, or each finding, is flagged."""

    def __init__(self, source: str, classes: list[str], ensemble: bool, quiet: bool, settings: dict[str, Any]) -> None:
        function, use = ("new_model", KeyUse.new_model) if classes else ("load", KeyUse.prediction)
        keys = given(settings, use, function)
        self._open = run_job(lambda relay: _core.OpenModel(relay, source, bool(ensemble), classes, keys), quiet)
        facts = self._open.facts()
        self._images_at_once: int = facts.pop("images_at_once")
        vars(self).update(facts)
        self._source = os.path.abspath(source) if os.path.exists(source) else source
        self._ensemble, self._quiet, self._settings = ensemble, quiet, settings
        self._network: nn.Network | None = None

    def __repr__(self) -> str:
        classes = self.classes if len(self.classes) <= 20 else f"{len(self.classes)} classes"
        return f"<effnet.Model {self.name} at {self.size} x {self.size} on {self.device}: {classes}>"

    @property
    def device(self) -> str:
        return self._open.device()

    @property
    def network(self) -> nn.Network:
        """The module inside, from preprocess() to logits. Changing it changes this model, but none of its files."""
        if self._network is None:
            self._network = nn.Network(self._open.network())
        return self._network

    def _in_parts(
        self, images: Images, title: str, work: Callable[[_core.Relay, list[Any], int], Part]
    ) -> tuple[list[Part], bool]:
        """A few images at a time, which bounds the memory and lets Ctrl-C through."""
        with Console(self._quiet) as console:
            sources, count, is_single = sources_of(images, console.relay)
            parts, done = [], 0
            while some := list(itertools.islice(sources, self._images_at_once)):
                if count is not None and count > self._images_at_once:
                    console.relay.progress(title, done, count)
                    console.show()
                parts.append(work(console.relay, some, done))
                done += len(some)
        return parts, is_single

    def predict(self, images: Images) -> NDArray[float32]:
        """The probabilities: [classes] for one image, and [images, classes] for several.

        It warns of images that are unlike the training images. answers() says which they are.
        """
        parts, is_single = self._in_parts(images, "predicting", self._open.probabilities)
        table = _joined([part[0] for part in parts], len(self.classes))
        if unfamiliar := sum(part[1] for part in parts):
            message = f"Unfamiliar, that is unlike the training images: {unfamiliar} of {len(table)}."
            warnings.warn(f"{message} Do not rely on those answers.", UnfamiliarImages, stacklevel=2)
        return table.reshape(-1) if is_single else table

    def answers(self, images: Images) -> list[dict[str, Any]]:
        """For each image what `effnet predict --json` gives: its path, label and probabilities, and what is flagged."""
        parts, _ = self._in_parts(images, "predicting", self._open.answers)
        return [json.loads(item) for part in parts for item in part[2]]

    def features(self, images: Images) -> NDArray[float32]:
        """The means of the last feature maps: [channels] for one image, and [images, channels] for several."""
        parts, is_single = self._in_parts(images, "features", self._open.features)
        table = _joined(parts, 0)
        return table.reshape(-1) if is_single else table

    def preprocess(self, images: Images) -> Tensor:
        """The input of `network`: [images, size, size, 3] on its device, even for one image."""
        parts, _ = self._in_parts(images, "decoding", lambda _, some, first: self._open.preprocess(some, first))
        return parts[0] if len(parts) == 1 else _core.concatenate(parts)

    def heatmap(self, image: Images, of: str | int | None = None) -> HeatMap:
        """Where in one image the evidence for a class lies, by Grad-CAM.

        `of` is the class's name or its place in `classes`. By default it is what is flagged, or else the likeliest.
        """
        from ._heat_map import HeatMap

        target = _core.class_named(self.classes, of) if isinstance(of, str) else of
        with Console(self._quiet) as console:
            place = None if target is None else operator.index(target)
            label, cells, picture, png = self._open.heat_map(console.relay, source_of(image), place)
        values = cells.numpy().clip(min=0)
        heat = (values / (values.max() or 1)).view(HeatMap)
        heat.label, heat.picture, heat._png = label, picture.numpy(), png
        return heat

    def export(self, file: PathName, *, overwrite: bool = False) -> None:
        """Writes the model as ONNX. Its input is `preprocess(images).permute(0, 3, 1, 2)`."""
        with Console(self._quiet) as console:
            self._open.write(console.relay, path_text(file), True, bool(overwrite))

    def save(self, file: PathName, *, overwrite: bool = False) -> None:
        """Writes the model as it is now to a .safetensors file, for load() and the command."""
        with Console(self._quiet) as console:
            self._open.write(console.relay, path_text(file), False, bool(overwrite))

    def _is_as_stored(self) -> bool:
        if not self._source or self._network is None:
            return bool(self._source)
        now, stored = self.network.state(), load(self._source, quiet=True, **self._settings).network.state()
        return all((now[name] == values).all() for name, values in stored.items())

    @contextlib.contextmanager
    def _stored(self) -> Iterator[tuple[str, bool, dict[str, Any]]]:
        """The arguments of evaluate(). A run's own folder is best, since it knows which images its model has seen."""
        import tempfile

        settings = {name: value for name, value in self._settings.items() if name == "device"}
        if self._is_as_stored():
            yield self._source, self._ensemble, self._settings
            return
        with tempfile.TemporaryDirectory() as folder:
            self.save(file := os.path.join(folder, "model.safetensors"))
            yield file, False, settings

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same source."""
        if not self._is_as_stored():
            raise TypeError("this model differs from any file, so it cannot be pickled. Call save(), and load() that")
        return Model, (self._source, [], self._ensemble, self._quiet, self._settings)


@takes(KeyUse.prediction)
def load(
    source: PathName, *, ensemble: bool = False, quiet: bool = False, **settings: Unpack[_keys.Prediction]
) -> Model:
    """Opens a model, on a GPU if there is a usable one.

    Args:
        source: A run's report or folder, a safetensors file, or a hub name such as "efficientnet_b0"
        ensemble: Average all the folds and seeds of a run, in place of its best model
        quiet: Show no notes or progress
    """
    return Model(path_text(source), [], ensemble, quiet, dict(settings))


@takes(KeyUse.new_model)
def new_model(classes: Iterable[str], *, quiet: bool = False, **settings: Unpack[_keys.NewModel]) -> Model:
    """A pretrained backbone under a new head for these classes, in training mode, for a loop of your own."""
    names = [] if isinstance(classes, str) else [str(name) for name in classes]
    if not names:
        raise UsageError("a new model needs a list of its classes")
    return Model("", names, False, quiet, dict(settings))
