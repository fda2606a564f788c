import os
import tempfile
from pathlib import Path

import pytest

COLAB = Path(__file__).parents[2] / "colab"


def execute(name, folder):
    """Runs a notebook from top to bottom. Returns what it printed, and how many figures it drew."""
    import nbclient
    import nbformat
    from traitlets.config import Config

    notebook = nbformat.read(COLAB / f"{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    # Over TCP, another process can take the kernel's ports before it binds them. By default,
    # output that comes 4 s late is dropped.
    patience = dict.fromkeys(["timeout", "startup_timeout", "iopub_timeout"], 900)
    with tempfile.TemporaryDirectory() as sockets:  # A socket's path must be short.
        config = Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/kernel"})
        client = nbclient.NotebookClient(notebook, config=config, **patience)
        client.execute(cwd=folder, env=environment)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    figures = sum("image/png" in output.get("data", {}) for output in outputs)
    return "".join(output.get("text", "") for output in outputs), figures


@pytest.mark.slow
@pytest.mark.once
def test_frequency_layers(tmp_path):
    printed, figures = execute("frequency_layers", tmp_path)
    assert float(printed.rpartition("val_accuracy: ")[2].split()[0]) > 0.7
    assert figures == 3


@pytest.mark.slow
@pytest.mark.once
def test_examine_your_model(tmp_path):
    printed, figures = execute("examine_your_model", tmp_path)
    assert "Robust accuracy" in printed and figures == 3
    assert "An attack takes accuracy" in (tmp_path / "examined/report.html").read_text("utf-8")


@pytest.mark.slow
def test_train_on_tpu(tmp_path):
    printed, figures = execute("train_on_tpu", tmp_path)
    assert f"Keras on {os.environ['KERAS_BACKEND']}" in printed and figures == 1
    (free,) = (line.split() for line in printed.splitlines() if line.startswith("Free "))
    assert float(free[2].rstrip("%")) > 40
