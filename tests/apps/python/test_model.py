"""A model gives the same answer for an image in whatever form it comes."""

import io
import pickle
from pathlib import Path

import effnet
import numpy as np
import pytest
from PIL import Image

REFERENCES = Path(__file__).parents[2] / "data" / "references"
PICTURES = sorted(path for path in REFERENCES.iterdir() if path.suffix in (".png", ".tif", ".jpg", ".bmp", ".webp"))
RANDOM = np.random.default_rng(0)
GREY, COLOUR = (RANDOM.integers(20, 200, shape, np.uint8) for shape in ((40, 56), (40, 56, 3)))
DEEP = RANDOM.integers(0, 4096, (40, 56), np.uint16)


@pytest.fixture
def model(run):
    return effnet.load(run, quiet=True)


def test_files_give_the_commands_answers(model, run, phantoms, command):
    answers = command("predict", run.folder, phantoms)
    assert model.answers(phantoms) == answers
    paths = effnet.list_images(phantoms)
    assert [str(path) for path in paths] == [answer["path"] for answer in answers]
    table = np.array([list(answer["probabilities"].values()) for answer in answers], np.float32)
    assert len(np.unique(table, axis=0)) == 48
    for images in (phantoms, paths, np.array(paths), (Image.open(path) for path in paths)):
        np.testing.assert_array_equal(model.predict(images), table, strict=True)
    np.testing.assert_array_equal(model.predict(np.stack([effnet.read_image(p) for p in paths])[..., None]), table)
    np.testing.assert_allclose(model.predict(paths[5]), table[5], atol=1e-5, strict=True)
    assert model.predict([]).shape == (0, 3)


@pytest.mark.parametrize("file", PICTURES, ids=lambda file: file.name)
def test_pillows_image_is_its_file(file):
    try:
        with Image.open(file) as image:
            image.load()
    except (OSError, ValueError):
        pytest.skip("Pillow cannot read it")
    np.testing.assert_array_equal(effnet.read_image(image), effnet.read_image(file))
    with Image.open(io.BytesIO(file.read_bytes())) as image:
        np.testing.assert_array_equal(effnet.read_image(image), effnet.read_image(file.read_bytes()))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp"])
def test_pillows_image_is_turned_upright(orientation, ending, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(COLOUR).save(file := tmp_path / f"turned.{ending}", exif=exif)
    with Image.open(file) as image:
        np.testing.assert_array_equal(effnet.read_image(image), effnet.read_image(file))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV"])
def test_pillows_modes(mode):
    image = Image.fromarray(COLOUR).convert("P" if mode == "PA" else mode).convert(mode)
    seen = effnet.read_image(image)
    np.testing.assert_array_equal(np.dstack([seen] * 3) if seen.ndim == 2 else seen, np.asarray(image.convert("RGB")))


def test_a_deep_image_that_was_changed_is_not_its_file(tmp_path):
    Image.fromarray(DEEP).save(tmp_path / "deep.png")
    with Image.open(tmp_path / "deep.png") as image:
        image.paste(0, (0, 0, 56, 10))
        assert effnet.read_image(image)[:10].max() == 0


@pytest.mark.parametrize(
    ("array", "stored", "ending"),
    [
        (GREY[::-1, ::2], None, "png"),
        (np.asfortranarray(COLOUR), None, "png"),
        (np.broadcast_to(GREY[..., None], (40, 56, 3)), GREY, "png"),
        (np.dstack([COLOUR, GREY]), None, "png"),
        (GREY > 100, None, "png"),
        (DEEP, None, "png"),
        (DEEP.astype(">u2"), DEEP, "png"),
        (COLOUR / 255, COLOUR, "png"),
        ((COLOUR / 255).astype(np.float16), COLOUR, "png"),
        (GREY.astype(np.float32), GREY, "png"),
        (GREY.astype(np.int64), GREY, "png"),
        (RANDOM.random((40, 56), np.float32), None, "tif"),
        (DEEP.astype(np.int16) - 1000, DEEP.astype(np.int32) - 1000, "tif"),
    ],
)
def test_an_array_is_its_file(array, stored, ending, model, tmp_path):
    Image.fromarray(np.ascontiguousarray(array if stored is None else stored)).save(file := tmp_path / f"a.{ending}")
    np.testing.assert_array_equal(effnet.read_image(array), effnet.read_image(file))
    np.testing.assert_array_equal(model.predict(array), model.predict(file))
    with file.open("rb") as stream:
        np.testing.assert_array_equal(model.predict(stream), model.predict(file))


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        (COLOUR.transpose(2, 0, 1), effnet.UsageError, "axis of channels"),
        (np.zeros((0, 5), np.uint8), effnet.Error, "no pixels"),
        (np.zeros((5, 5, 0)), effnet.Error, "0 channels"),
        (np.zeros(5), effnet.UsageError, "an image is"),
        (np.zeros((5, 5), complex), TypeError, "real numbers"),
        (effnet.tensor(np.zeros((1, 32, 32, 3))), TypeError, "is for `network`"),
        (None, TypeError, "not NoneType"),
        ({"a.png"}, TypeError, "order"),
        ("absent.png", effnet.Error, "cannot read absent.png"),
        ([GREY] * 300 + [b"no picture"], effnet.Error, "at index 300"),
    ],
)
def test_what_is_no_image_is_refused(images, error, message, model):
    with pytest.raises(error, match=message):
        model.predict(images)


def test_unreadable_images_can_be_skipped(run, capsys):
    model = effnet.load(run, skip_unreadable=True)
    assert np.isnan(model.predict(["absent.png", GREY])).all(axis=1).tolist() == [True, False]
    assert "absent.png" in capsys.readouterr().err


def test_noise_is_unfamiliar(phantoms, hub, tmp_path):
    model = effnet.load(effnet.train(phantoms, tmp_path, size=64, epochs=1, quiet=True))
    with pytest.warns(effnet.UnfamiliarImages, match="1 of 1"):
        model.predict(np.kron(COLOUR[:8, :8] > 110, np.ones((8, 8, 1), bool)))


@effnet.no_grad()
def test_features_and_the_network_lead_to_the_probabilities(model, phantoms):
    head, images = model.network["classifier"], phantoms / "test"
    for logits in (head(model.features(images)), model.network(model.preprocess(images))):
        np.testing.assert_allclose(effnet.softmax(logits), model.predict(images), atol=1e-5)
    assert model.features(GREY).shape == (1280,)


def test_a_heat_map_is_the_commands(model, run, phantoms, command, tmp_path):
    image = effnet.list_images(phantoms)[0]
    (answer,) = command("predict", run.folder, image, "--heatmaps", tmp_path, "--heatmap-of", "nodule")
    heat = model.heatmap(image, of="nodule")
    heat.save(tmp_path / "own.png")
    for file in (answer["heatmap"], tmp_path / "own.png"):
        np.testing.assert_array_equal(heat.picture, effnet.read_image(file))
    assert (heat.label, heat.max(), heat.ndim) == ("nodule", 1, 2)
    np.testing.assert_array_equal(model.heatmap(effnet.read_image(image), np.int64(1)), heat)
    assert model.heatmap(image).label == answer["label"]
    with pytest.raises(FileExistsError):
        heat.save(tmp_path / "own.png")
    for wrong in ("mass", 3, -1):
        with pytest.raises(effnet.Error):
            model.heatmap(image, wrong)


def test_export_writes_the_commands_file(model, run, command, tmp_path):
    if isinstance(problem := command("export", run.folder, tmp_path / "command.onnx"), str):
        pytest.skip(problem)
    model.export(file := tmp_path / "model.onnx")
    assert file.read_bytes() == (tmp_path / "command.onnx").read_bytes()
    with pytest.raises(effnet.UsageError, match="exists"):
        model.export(file)


def test_a_changed_network_is_the_one_that_answers(model, run, phantoms, tmp_path):
    before, weight = model.predict(GREY), model.network["blocks.2.0.conv_dw.weight"]
    assert effnet.evaluate(model, phantoms, quiet=True) == effnet.evaluate(run, phantoms, quiet=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(GREY), before)

    view = weight.numpy()
    np.testing.assert_array_equal(model.predict(GREY), before)
    view *= -1  # behind the back of the folded copy of this weight
    changed = model.predict(GREY)
    assert not np.array_equal(changed, before)
    model.save(tmp_path / "changed.safetensors")
    np.testing.assert_array_equal(effnet.load(tmp_path / "changed.safetensors").predict(GREY), changed)
    assert effnet.evaluate(model, phantoms, quiet=True)["log_loss"] != run["log_loss"]
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(model)
    view *= -1
    del view
    np.testing.assert_array_equal(model.predict(GREY), before)


def test_a_new_model_learns_in_a_loop_that_also_predicts(hub, phantoms):
    paths = effnet.list_images(phantoms / "test")
    model = effnet.new_model(["clear", "nodule", "opacity"], size=32)
    network, labels = model.network, [model.classes.index(path.parent.name) for path in paths]
    network.blocks[1].eval()
    optimizer = effnet.optim.Adam(network.parameters())
    for _ in range(12):
        optimizer.zero_grad()
        (loss := effnet.cross_entropy(network(model.preprocess(paths)), labels)).backward()
        optimizer.step()
        model.predict(paths[0])
    assert [block.training for block in network.blocks[:3]] == [True, False, True]
    assert loss.item() < 0.7
