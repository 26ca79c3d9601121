import json
import os
import subprocess
import sys
import textwrap

import effnet
import pytest


@pytest.fixture(scope="session")
def hub():
    """For tests that need published weights. Without them they are skipped, or with CI=true they fail."""
    try:
        effnet.new_model(["a", "b"], weights="noisy_student", quiet=True)
        effnet.load("efficientnet_b0", quiet=True)
    except effnet.Error as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    return effnet.write_phantoms(tmp_path_factory.mktemp("phantoms"), train=12, test=4, size=48)


@pytest.fixture(scope="session")
def run(hub, phantoms, tmp_path_factory):
    return effnet.train(phantoms, tmp_path_factory.mktemp("run"), size=32, epochs=1, quiet=True)


@pytest.fixture(scope="session")
def command():
    """Runs the `effnet` command, and returns its JSON, or else its error."""

    def call(*arguments):
        done = subprocess.run(
            [os.environ.get("EFFNET_COMMAND", "effnet"), *map(str, arguments), "--json", "--quiet"],
            capture_output=True,
            text=True,
        )
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr

    return call


@pytest.fixture
def script(tmp_path):
    """Runs a program in an interpreter of its own, which must end well and in silence. Returns what it printed."""

    def call(text, *arguments):
        (tmp_path / "program.py").write_text(textwrap.dedent(text))
        done = subprocess.run(
            [sys.executable, "program.py", *map(os.fspath, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return call


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error")
    config.addinivalue_line("filterwarnings", "ignore::effnet.UnfamiliarImages")
