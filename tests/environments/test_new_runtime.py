"""A new runtime is one class and the line that registers it."""

import shutil

from orchestrator import paths

MADE_UP = '''
import os

from ..protocol.install import Image
from .base import Runtime


class Folders(Runtime):
    """An image is a folder, which a workload finds in $IMAGE."""

    name = "folders"
    product = "Folders 2"
    variables = ("FOLDERS_",)

    def command(self, launch):
        image = os.path.join(self.image_folder(), launch.environment.image)
        return launch.resolved_argv(), {"PATH": os.defpath, "IMAGE": image, **launch.container_env()}

    def image_folder(self):
        return os.environ["FOLDERS_HOME"]

    def inspect_image(self, reference):
        return Image("sha256:1") if os.path.isdir(os.path.join(self.image_folder(), reference)) else None

    def pull_image(self, reference):
        os.makedirs(os.path.join(self.image_folder(), reference))

    def remove_image(self, reference):
        os.rmdir(os.path.join(self.image_folder(), reference))
'''


def test_every_command_knows_a_runtime_that_is_registered(orch, tmp_path):
    copy = tmp_path / "copy"
    for folder in (paths.PACKAGE, paths.WORKLOADS, paths.TEMPLATES):
        shutil.copytree(folder, copy / folder.name)
    (copy / "orchestrator/agent/runtimes/folders.py").write_text(MADE_UP)
    registry = copy / "orchestrator/agent/runtimes/__init__.py"
    text = registry.read_text().replace("from .native", "from .folders import Folders\nfrom .native")
    registry.write_text(text.replace("(Docker(), ", "(Folders(), Docker(), "))
    orch.env.update(PYTHONPATH=str(copy), DOCKER_HOST="unix:///nonexistent")

    programs, images = tmp_path / "bin", tmp_path / "images"
    programs.mkdir()
    keys = orch.host_keys("box", PATH=str(programs), FOLDERS_HOME=str(images), PROXY="7")
    orch.inventory(f"""
        hosts:
          box: {{local: true, runtime: folders, {keys}}}
        workloads:
          mine:
            command: /bin/sh -c 'test -d $IMAGE && echo took $PROXY$FOLDERS_HOME s'
            image: app
            metric: {{pattern: 'took ([0-9]+) s'}}
        """)
    assert "folders" in orch("run", "--help").stdout
    assert (
        "folders: not installed. Install Folders 2"
        in orch("image", "list", "--workloads", "mine", expect=1).stderr
    )

    (programs / "folders").touch(0o755)
    assert orch.json("probe", "--json")["hosts"][0]["runtimes"] == ["folders", "native"]
    orch("run", "--workloads", "mine", "--runtime", "folders", "--trials", 1)
    assert [(cell["runtime"], cell["value"]) for cell in orch.cells()] == [("folders", 7)]
    assert "folders image app" in orch("clean", "--yes").stdout
    assert not list(images.iterdir())
