"""What the release left on hosts is still found, reused and cleaned. A new name costs gigabytes a host."""

import json
import os

import pytest

from orchestrator.agent import clean
from orchestrator.agent.install import images, wheels
from orchestrator.agent.protocol.install import Image, Python
from orchestrator.environments import contexts, flavours, virtualenvs
from orchestrator.environments.recipe import Recipe

PYTHON = Python("/usr/bin/python3", "3.12.3", "Linux", "x86_64", glibc="2.39")


@pytest.mark.parametrize(
    ("name", "image", "venv", "requirements"),
    [
        ("cpu", "16aa5968ded3", "ad67098e6da1", "2068ea51e2d0"),
        ("cu126", "9b71dc4ec572", "e9d13ea74d81", "27059a6582fb"),
        ("cu130", "4b3686342500", "f0f2721c81c7", "531088f7396f"),
        ("rocm7.2", "484e5c45c5e7", "74e36a58c47c", "e0b370aa3efe"),
    ],
)
def test_an_environment_keeps_its_name_until_its_pins_move(name, image, venv, requirements, tmp_path):
    table = flavours.table()
    recipe = Recipe.of(next(one for one in table.flavours if one.name == name), ["pandas==2.2.3"])
    assert contexts.our_name(recipe, table.base_image, "x86_64") == f"localhost/orch:{name}-{image}"
    assert virtualenvs._name(recipe, PYTHON) == f"{name}-{venv}"

    request = recipe.wheels_for(PYTHON)
    fetched = [f"{pin.replace('-', '_').replace('==', '-')}-py3-none-any.whl" for pin in request.pins]
    for path in (*(f"py3.12-linux-2-28-x86_64/{wheel}" for wheel in fetched), f"own-{requirements}/complete"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    assert sum(map(len, wheels.fetch(request, tmp_path, "/no/pip", None))) == len(fetched)


def test_a_shipped_image_keeps_its_name():
    assert contexts.shipped_name(Image("", ["sha256:1"], ["A=b"])) == "localhost/orch:shipped-a8e90978d91f"


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_WORKDIR", str(tmp_path))
    monkeypatch.setenv("PATH", "/nonexistent")  # no container can start
    return tmp_path


def test_an_image_that_the_release_noted_is_not_examined_again_and_is_cleaned(workdir):
    folder = workdir / "images"
    folder.mkdir()
    (folder / "0b8c9b5617ae.sif").write_text("image")
    described = {"id": "sha256:1", "layers": [], "env": [], "size": 5, "arch": None}
    (folder / "0b8c9b5617ae.description").write_text(json.dumps(described))
    note = {"runtime": "apptainer", "reference": "app", "id": "sha256:1", "ours": True}
    (folder / "apptainer-0b8c9b5617ae.note").write_text(
        json.dumps({**note, "python": "/bin/python", "digest": "sha256:1"})
    )

    ready = images.prepare("apptainer", "app", needs_python=True)
    assert (ready.python, ready.digest) == ("/bin/python", "sha256:1")
    assert not clean.remove([item.name for item in clean.survey().removable]).problems
    assert not folder.exists()


def test_a_link_among_the_runs_is_not_ours(workdir):
    (workdir / "data/files").mkdir(parents=True)
    os.utime(workdir / "data", (0, 0))
    (workdir / "runs").mkdir()
    (workdir / "runs/latest").symlink_to(workdir / "data")
    clean.remove([item.name for item in clean.survey().removable])
    assert (workdir / "runs/latest").is_symlink()
