"""Makes a release's fixtures with its own code: python -m tests.release.freeze REVISION

Needs root and sshd, for the rented box. First copy the INPUTS from the last release's folder into
tests/release/REVISION/, and add the new keys to every-key.yaml. Frozen files are never edited.
"""

import json
import os
import re
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from ..rig.vast import BAD_KEY, FakeVast
from ..rig.wait import until
from .lab import HERE, LOAD_RESULTS, OUTPUTS, PROBE, Lab, edit_journal, unpack

INPUTS = ("inventory.yaml", "every-key.yaml", "render.sh", "times.csv")


def measure(lab, fixtures):
    def render(speeds, *options, seconds=0, expect=0):
        for host, speed in speeds.items():
            (lab.dir / host).mkdir(exist_ok=True)
            (lab.dir / host / "speed").write_text(f"{speed} {seconds}\n")
        run = ("run", "--workloads", "render", "--device", "each", "--trials", "3")
        lab.orch(*run, "--hosts", ",".join(speeds), *options, expect=expect)

    lab.orch("run", "--hosts", "laptop", "--workloads", "linpack,lstm", "--quick", "--device", "cpu")
    lab.orch("run", "--hosts", "laptop,down", "--workloads", "parse", "--label", "first", expect=1)
    for speed in (1000, 1000, 1000, 700):  # two hosts slow down, and one of them is excused
        render({"gpu-1": 1000, "gpu-2": speed, "gpu-3": speed})
    lab.orch("check", "--accept", "gpu-3", expect=1)
    lab.cards["gpu-1"].set(1, temperature=90, clock=1200, load=100, power="300.00", reasons=0x20)
    render({"gpu-1": 950, "gpu-amd": 400}, "--label", "no fans", seconds=3)
    lab.orch("import", fixtures / "times.csv")

    with FakeVast(lab.dir / "vast") as vast:
        lab.env.update(vast.env)
        vast.offer(0.2), vast.offer(0.3)
        render({"box": 900}, "--yes", "--max-cost", "2")
        vast.always["destroy"] = BAD_KEY  # the second box stays on the ledger as alive
        render({"box": 910}, "--yes", "--max-cost", "2", expect=1)
    lab.env = {name: value for name, value in lab.env.items() if name not in vast.env}

    render({"gpu-1": 990}, "--label", "detached", "--detach")
    (job,) = lab.dir.glob("hosts/gpu-1/runs/*")
    journal = job / "journal"
    until(lambda: journal.exists() and '"kind":"end"' in journal.read_text())
    return job


def anonymous(lab, text):
    for placeholder, value in lab.placeholders.items():
        text = text.replace(value, placeholder)
    text = text.replace(str(lab.source), "@LAB@/source").replace(os.uname().release, "6.1.0")
    assert not any(f"{path}/" in text for path in (lab.dir.parent, sys.prefix, Path.home())), text
    return re.sub(r'("(hostname|boot)": ?")[^"]+', r"\1some-\2", text)


def in_lines(value, depth=4):
    """JSON with a line for each item near the top, which is short and still gives a useful diff."""
    if not depth or not value or not isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, list):
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
    return "{\n" + ",\n".join(f"{json.dumps(k)}: {in_lines(v, depth - 1)}" for k, v in value.items()) + "\n}"


def freeze(revision, scratch):
    fixtures, source = HERE / revision, unpack(revision, scratch / "source")
    assert source and all((fixtures / name).exists() for name in INPUTS), __doc__

    def keep(lab, name, content):
        text = content if isinstance(content, str) else in_lines(content) + "\n"
        text = edit_journal(text, lambda r: anonymous(lab, r)) if name.endswith("/journal") else text
        (fixtures / name).parent.mkdir(parents=True, exist_ok=True)
        (fixtures / name).write_text(anonymous(lab, text))

    with closing(Lab(scratch / "measured", source)) as lab:
        lab.add_hosts(fixtures)
        keep(lab, "surface.json", lab.python(HERE / "surface.py"))
        keep(lab, "workloads.txt", lab.orch("workloads", "--inventory", fixtures / "every-key.yaml").stdout)
        keep(lab, "probe.json", lab.json(*PROBE, expect=3))
        job = measure(lab, fixtures)
        for path in job.rglob("*"):
            if path.is_file() and path.name != "journal.reserve":  # random bytes that hold disk space
                keep(lab, str(path.relative_to(lab.dir)), path.read_text())
        with closing(sqlite3.connect(lab.store)) as db:
            version = f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};"
            keep(lab, "store.sql", "\n".join([*db.iterdump(), version, ""]))

    # The answers come from the dump, as they will in the tests.
    with closing(Lab(scratch / "restored", source)) as lab:
        lab.add_hosts(fixtures)
        lab.add_store(fixtures)
        for name, (code, *args) in OUTPUTS.items():
            text = lab.orch(*args, expect=code).stdout
            keep(lab, name, json.loads(text) if name.endswith(".json") else text)
        keep(lab, "load-results.json", lab.python("-c", LOAD_RESULTS))
        lab.orch("attach")
        keep(lab, "attached.json", lab.json("export", "--run", "last"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        freeze(sys.argv[1], Path(scratch))
