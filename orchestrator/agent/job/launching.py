"""Turns a cell of the job into a process to start, with a fresh scratch folder."""

from __future__ import annotations

import json
import os
import shutil
from typing import Any

from .. import home
from ..errors import disk_full
from ..files import remove_tree
from ..protocol.environment import Installed
from ..runtimes import Launch
from .folder import JobFolder

_LEAST_FREE_BYTES = 1 << 20
_BINARY_FORMATS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def prepare(
    folder: JobFolder,
    scratch: str,
    cell: dict[str, Any],
    argv: list[str],
    probe: dict[str, Any],
    facts: dict[str, Any],
) -> Launch:
    """`facts` join the file that our harness reads through ORCH_TRIAL."""
    if shutil.disk_usage(folder.path).free < _LEAST_FREE_BYTES:
        raise disk_full()
    remove_tree(scratch)
    os.makedirs(scratch)
    cwd = home.WORKLOADS if cell["files"] is None else folder.files(cell["files"])
    os.makedirs(cwd, exist_ok=True)

    gpus = [probe["gpus"][index] for index in cell["gpus"]]
    facts.update(params=cell["params"], device="gpu" if gpus else "cpu", gpus=gpus, scratch=scratch)
    facts.update(cpu=probe["cpu"], memory=probe["memory"])
    trial_file = os.path.join(scratch, "trial.json")
    with open(trial_file, "w") as file:
        json.dump(facts, file)

    native = cell["environment"]["runtime"] == "native"
    inherited = [os.environ["PYTHONPATH"]] if native and os.environ.get("PYTHONPATH") else []
    env = {
        **cell["variables"],
        "ORCH_RESULT": os.path.join(scratch, "result.jsonl"),
        "ORCH_TRIAL": trial_file,
        "PYTHONPATH": os.pathsep.join([*inherited, home.WORKLOADS]),
    }
    return Launch(
        name=folder.container(cell["id"]),
        argv=_with_interpreter(argv, cwd),
        env=env,
        cwd=cwd,
        mounts=[(home.WORKLOADS, True), (cwd, cell["files"] is None), (scratch, False)]
        + [(path, False) for path in cell["mounts"]],
        gpus=gpus,
        hide_gpus=cell["hide_gpus"],
        host_network=bool(facts.get("nodes")),
        environment=Installed.parse(cell["environment"]),
    )


def _with_interpreter(argv: list[str], cwd: str) -> list[str]:
    """A script that was sent is handed to its interpreter: the disk may be noexec, or its x bit unset."""
    script = os.path.join(cwd, argv[0])
    if "/" not in argv[0] or os.path.isabs(argv[0]) or not os.path.isfile(script):
        return argv
    with open(script, "rb") as file:
        first_line = file.readline(256)
    if first_line.startswith(_BINARY_FORMATS):
        return argv
    if first_line.startswith(b"#!"):
        return [*os.fsdecode(first_line[2:]).strip().split(None, 1), *argv]
    return ["sh", *argv]
