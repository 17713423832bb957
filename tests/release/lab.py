"""A scratch folder of made-up hosts, in which a release or this code is run."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import uuid
import zlib
from contextlib import closing
from pathlib import Path

from ..rig.hardware import Nvidia, Tree
from ..rig.needs import REPOSITORY

HERE = Path(__file__).parent
# Kept from the hosts, so that a probe finds the same on every machine and calls no daemon.
HIDDEN_TOOLS = re.compile(r"docker|podman|apptainer|nvidia-smi|amd-smi|rocm-smi|xhpl|hpcc")

# What is kept of the store's output: the file, the exit code and the command.
OUTPUTS = {
    "export.json": (0, "export", "--format", "json"),
    "export.csv": (0, "export", "--format", "csv"),
    "export.prom": (0, "export", "--format", "prometheus"),
    "compare.json": (0, "compare", "--baseline", "gpu-1", "--json"),
    "compare-cpu.json": (0, "compare", "--baseline", "laptop:cpu", "--json"),
    "check.json": (1, "check", "--json"),
}
PROBE = ("probe", "--hosts", "gpu-*,box", "--json")
LOAD_RESULTS = """
import json, orchestrator
frame = orchestrator.load_results()
rows = json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))
print(json.dumps({"kinds": {name: kind.kind for name, kind in frame.dtypes.items()}, "rows": rows}))
"""


def unpack(revision, folder):
    """The revision's source, or None if git does not have it."""
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", revision], capture_output=True)
    if archive.returncode:
        return None
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def edit_journal(text, edit):
    """Each line starts with the checksum of its record."""
    records = (edit(line.partition(" ")[2]) for line in text.splitlines())
    return "".join(f"{zlib.crc32(record.encode()):08x} {record}\n" for record in records)


class Lab:
    """`source` is the tree whose code runs; by default, the installed `orch` does."""

    def __init__(self, folder, source=None):
        self.dir, self.source = Path(folder).resolve(), source
        self.store = self.dir / ".orch/results.sqlite"
        self.id = f"test-{uuid.uuid4().hex[:12]}"
        self.placeholders = {"@LAB@": str(self.dir), "@PYTHON@": sys.executable, "@ID@": self.id}
        tools = self.dir / "bin"
        for name in ("bin", "home", "scratch"):
            (self.dir / name).mkdir(parents=True)
        for name, path in {p.name: p for top in ("/bin", "/usr/bin") for p in Path(top).iterdir()}.items():
            if not HIDDEN_TOOLS.search(name):
                (tools / name).symlink_to(path)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("ORCH_", "VAST_", "GPUEATER_"))}
        self.env.update(HOME=str(self.dir / "home"), TMPDIR=str(self.dir / "scratch"), PATH=str(tools))
        (self.dir / "ssh_config").write_text("Host down\n  ProxyCommand false\n")
        self.env.update(ORCH_SSH_CONFIG=str(self.dir / "ssh_config"), COLUMNS="200", TZ="UTC")

    def add_hosts(self, fixtures):
        """The inventory of the frozen store, and the hardware that it names."""
        self.cards = {f"gpu-{n}": Nvidia(self.dir / f"gpu-{n}", count=2 if n == 1 else 1) for n in (1, 2, 3)}
        Nvidia(self.dir / "box")
        Tree(self.dir / "sysroot").cpus(1).cpu_sensors()
        Tree(self.dir / "sysroot-amd").cpus(1).amd_card().write("sys/module/amdgpu", {"version": "6.8.5"})
        for name in ("inventory.yaml", "render.sh"):
            (self.dir / name).write_text(self.fill((fixtures / name).read_text()))

    def add_store(self, fixtures):
        self.store.parent.mkdir()
        with closing(sqlite3.connect(self.store)) as db:
            db.executescript(self.fill((fixtures / "store.sql").read_text()))
        for path in (fixtures / "hosts").rglob("*"):
            if path.is_file():
                copy, text = self.dir / path.relative_to(fixtures), path.read_text()
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(edit_journal(text, self.fill) if path.name == "journal" else self.fill(text))

    def fill(self, text):
        for placeholder, value in self.placeholders.items():
            text = text.replace(placeholder, value)
        return text

    def query(self, sql):
        with closing(sqlite3.connect(self.store)) as db:
            return db.execute(sql).fetchall()

    def orch(self, *args, expect=0):
        installed = [Path(sys.executable).with_name("orch")]
        program = [sys.executable, "-m", "orchestrator"] if self.source else installed
        return self._run([*program, *args], expect, [self.source] if self.source else [])

    def json(self, *args, expect=0):
        return json.loads(self.orch(*args, expect=expect).stdout)

    def python(self, *args):
        """What a script prints as JSON, with `orchestrator` and `orch_harness` to import."""
        source = self.source or REPOSITORY
        return json.loads(self._run([sys.executable, *args], 0, [source, source / "workloads"]).stdout)

    def _run(self, argv, expect, path):
        env = self.env | ({"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {})
        done = subprocess.run(
            argv, cwd=self.dir, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=500
        )
        said = f"{argv} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert done.returncode == expect and "Traceback" not in done.stderr, said
        return done

    def close(self):
        for folder in ("/run/lock", "/dev/shm", "/tmp"):
            for lock in Path(folder).glob(f"orch-{self.id}-*.lock"):
                lock.unlink()
