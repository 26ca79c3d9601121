"""The manual's programs and the notebooks run, and the package has its types."""

import json
import re
import subprocess
import sys
from pathlib import Path

import effnet
import pytest

DOCS = Path(__file__).parents[3] / "docs"


def test_the_manuals_programs_run(hub, script, tmp_path):
    effnet.write_phantoms(tmp_path / "xrays", train=8, test=2, size=32)
    (tmp_path / "chest.png").write_bytes(effnet.list_images(tmp_path / "xrays")[0].read_bytes())
    programs = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    text = "\n".join(each for each in programs if "torch" not in each).replace("size=224", "size=32, quiet=True")
    assert "loss" in script(f"import warnings; warnings.simplefilter('ignore')\n{text}")


@pytest.mark.parametrize("file", sorted((DOCS / "notebooks").glob("*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_runs(file, hub, tmp_path):
    assert not any(cell.get("outputs") for cell in json.loads(file.read_text())["cells"]), "commit it without outputs"
    program = "import nbclient, nbformat, sys; nbformat.write(nbclient.execute(nbformat.read(sys.argv[1], 4)), 'done')"
    subprocess.run([sys.executable, "-c", program, file], cwd=tmp_path, check=True)
    shown = [
        output for cell in json.loads((tmp_path / "done").read_text())["cells"] for output in cell.get("outputs", [])
    ]
    assert not any("\r" in "".join(output.get("text", "")) for output in shown)
    assert any("image/png" in output.get("data", {}) for output in shown)


def test_the_types_hold_and_catch_a_wrong_setting(tmp_path):
    (tmp_path / "user.py").write_text(
        "import effnet\n"
        "report = effnet.train('xrays', epochs=3, hidden=[8], optimizer='sgd')\n"
        "x: effnet.Tensor = effnet.relu(effnet.tensor(effnet.load(report).predict('a.png')) * 2).sum(0)\n"
        "effnet.train('xrays', epoch=3)\n"
        "effnet.train('xrays', optimizer='lion')\n"
    )
    checker = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir=/dev/null",
        "user.py",
        Path(effnet.__file__).parent,
    ]
    found = subprocess.run(checker, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"^(\S+:\d+): error", found, re.MULTILINE) == ["user.py:4", "user.py:5"], found
