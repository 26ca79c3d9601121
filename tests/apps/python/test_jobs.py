"""The jobs give what the commands give."""

import inspect
import json
import pickle
import shutil
import signal
import threading
import time
import tomllib
from pathlib import Path

import effnet
import numpy as np
import pytest

QUICK = {"size": 32, "epochs": 1, "quiet": True}
TINY = QUICK | {"weights": "none", "width": 0.25, "depth": 0.25}


def weights_of(folder):
    return (Path(folder) / "model.safetensors").read_bytes()


def test_train_gives_the_commands_model_and_figures(run, phantoms, command, tmp_path):
    figures = command("train", phantoms, "--out", tmp_path, "--size", 32, "--epochs", 1)
    assert weights_of(run) == weights_of(tmp_path)
    assert (run["accuracy"], run["log_loss"], run["count"]) == (figures["accuracy"], figures["log_loss"], 12)
    assert run == json.loads((run.folder / "metrics.json").read_text())
    assert run.html == (run.folder / "report.html").read_text()
    assert "Confusion matrix" in str(run)
    assert "<iframe sandbox" in run._repr_html_()
    assert pickle.loads(pickle.dumps(run)).folder == run.folder


def test_evaluate_audit_and_compare(run, phantoms, command, tmp_path):
    scored = effnet.evaluate(run, phantoms, out=tmp_path / "scored", threshold={"nodule": np.float32(0.25)}, quiet=True)
    assert scored == command("eval", run.folder, phantoms, "--threshold", "nodule=0.25")
    assert effnet.audit(phantoms, quiet=True) == command("audit", phantoms)
    assert effnet.audit([phantoms / "train", phantoms / "test"], quiet=True) == command(
        "audit", phantoms / "train", phantoms / "test"
    )
    duel = effnet.compare(run, scored, names=("a", "b"), positive="nodule")
    assert duel == command("compare", run.folder, scored.folder, "--names", "a,b", "--positive", "nodule")
    with pytest.raises(effnet.UsageError, match="no folder"):
        effnet.load(duel)


def test_settings_of_every_kind_reach_the_recipe(phantoms, tmp_path):
    report = effnet.train(
        phantoms,
        tmp_path,
        recipe="plain",
        lr=np.float32(3e-4),
        batch_size=np.int64(8),
        seed=np.array(3),
        hidden=(8, np.int32(4)),
        calibrate=np.False_,
        map={"opacity": 'haze, "wide" é'},
        classes=np.array(["clear", 'haze, "wide" é']),
        positive=None,
        **TINY,
    )
    recipe = tomllib.loads((tmp_path / "recipe.toml").read_text())
    wanted = {"lr": 3e-4, "batch_size": 8, "seed": 3, "hidden": [8, 4], "calibrate": False, "positive": ""}
    assert {name: recipe[name] for name in wanted} == wanted
    assert effnet.load(report).classes == ["clear", 'haze, "wide" é']


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs"),
        ({"learning_rate": None}, "Did you mean lr"),
        ({"optimizer": "adamv"}, "Did you mean adam"),
        ({"epochs": 2.5}, "a whole number"),
        ({"epochs": True}, "a whole number"),
        ({"epochs": 10**30}, "a whole number"),
        ({"lr": float("nan")}, "a number"),
        ({"lr": [1, 2]}, "one value"),
        ({"dropout": 2}, "from 0 to 0.99"),
        ({"fuse": "perhaps"}, "true or false"),
        ({"weights": None}, "could mean"),
        ({"recipe": "plian"}, "Did you mean plain"),
        ({"resume": True}, "requires --out"),
    ],
)
def test_a_wrong_setting_says_what_to_do(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(effnet.UsageError, match=message):
        effnet.train("nowhere", **settings)
    assert not list(tmp_path.glob("runs/*"))


def test_errors_are_the_commands(run, phantoms, command):
    with pytest.raises(effnet.Error) as raised:
        effnet.train(phantoms, run, **QUICK)
    assert command("train", phantoms, "--out", run.folder) == f"effnet: {raised.value}.\n"
    with pytest.raises(ValueError, match=r"evaluate\(\) does not take lr"):
        effnet.evaluate(run, phantoms, lr=1)
    with pytest.raises(effnet.Error, match="not empty"):
        effnet.write_phantoms(phantoms)


def test_the_signature_and_help_have_every_key(command):
    defaults = tomllib.loads(command("recipe", "default")["toml"])
    parameters = inspect.signature(effnet.train).parameters
    assert {name: parameters[name].default for name in defaults} == defaults
    assert all(f"    {name}: " in effnet.crossval.__doc__ for name in defaults)
    assert "lr" not in inspect.signature(effnet.evaluate).parameters


def test_folds_make_an_ensemble(phantoms, command, tmp_path):
    report = effnet.crossval(phantoms / "train", tmp_path, folds=2, **TINY)
    assert report["count"] == 36
    images, model = phantoms / "test", effnet.load(report, ensemble=True, quiet=True)
    assert model.answers(images) == command("predict", tmp_path, images, "--ensemble")
    assert effnet.evaluate(model, images, quiet=True) == command("eval", tmp_path, images, "--ensemble")
    with pytest.raises(effnet.UsageError, match="single network"):
        model.features(images)


def test_a_sweep_of_classical_classifiers(phantoms, tmp_path):
    vary = {"classifier": ["naive_bayes", "svm"], "features": [["hsv"]]}
    report = effnet.sweep(phantoms, tmp_path, vary=vary, size=32, external=phantoms / "test", quiet=True)
    assert len(report["rows"]) == 2
    assert effnet.load(report, quiet=True).predict(phantoms / "test").shape == (12, 3)


def test_findings(phantoms, command, tmp_path):
    rows = [
        f"{path},{'Spot|Haze' if 'opacity' in path.name else 'Spot' if 'nod' in path.name else 'No Finding'}"
        for path in effnet.list_images(phantoms)
    ]
    (table := tmp_path / "set.csv").write_text("\n".join(["path,label", *rows]))
    model = effnet.load(effnet.train(table, tmp_path / "run", labels="several", **TINY))
    assert model.has_findings
    assert list(model.thresholds) == model.classes == ["Haze", "Spot"]
    assert model.answers(table) == command("predict", tmp_path / "run", table)
    assert len(effnet.list_images(table, where="label=Spot")) == 16


def test_names_that_are_not_utf8_or_are_markup(phantoms, tmp_path):
    for old, new in (("clear", "café"), ("nodule", '"><b>')):
        shutil.copytree(phantoms / "train" / old, tmp_path / "set" / new)
    (tmp_path / "set/café/clear-0000.png").rename(tmp_path / "set/café/caf\udce9.png")
    report = effnet.train(tmp_path / "set", tmp_path / "run\udcff", **TINY)
    assert effnet.load(report).predict(effnet.list_images(tmp_path / "set")).shape == (24, 2)
    assert "<b>" not in report._repr_html_() + effnet.audit(tmp_path / "set", quiet=True)._repr_html_()


def test_notes_appear_unless_quiet(phantoms, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert effnet.train(phantoms, **TINY).folder == tmp_path / "runs" / "train"
    assert capsys.readouterr() == ("", "")
    effnet.train(phantoms, **TINY | {"quiet": False})
    assert "epoch 1/1" in capsys.readouterr().err


def test_ctrl_c_saves_and_the_run_resumes_to_the_same_bits(phantoms, tmp_path):
    settings = TINY | {"epochs": 40, "batch_size": 4, "checkpoint_seconds": 0}

    def press_once_it_trains():  # which this thread could not see if the job held Python's lock
        while not (tmp_path / "stopped/state/checkpoint.safetensors").exists():
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press_once_it_trains, daemon=True).start()
    with pytest.raises(KeyboardInterrupt, match="stopped in epoch .* --resume"):
        effnet.train(phantoms, tmp_path / "stopped", **settings)
    settings["checkpoint_seconds"] = 30
    resumed = effnet.train(phantoms, tmp_path / "stopped", resume=True, checkpoint_seconds=30, quiet=True)
    assert weights_of(resumed) == weights_of(effnet.train(phantoms, tmp_path / "whole", **settings))
