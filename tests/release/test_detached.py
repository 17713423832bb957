"""An upgrade during a run: the release's own code starts the job, and this code takes it over."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from ..rig import needs
from ..rig.wait import until
from .frozen import RELEASE
from .lab import Lab, unpack

# The first trial ends at once, and the others wait for the gate.
SCRIPT = """
if ! mkdir "$LAB/first" 2>/dev/null; then
    echo $$ > "$LAB/pid.new" && mv "$LAB/pid.new" "$LAB/pid"
    until [ -e "$LAB/gate" ]; do sleep 0.05; done
fi
echo "took 2 s"
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    needs.program("git")
    found = unpack(RELEASE, tmp_path_factory.mktemp("release") / "source")
    return found or needs.missing(f"git does not have the commit {RELEASE}")


@pytest.fixture
def detached(tmp_path, source):
    """A host in its second trial of three."""
    with closing(Lab(tmp_path, source)) as lab:
        (lab.dir / "gated.sh").write_text(SCRIPT)
        (lab.dir / "inventory.yaml").write_text(f"""
            hosts:
              laptop:
                local: true
                workdir: work
                python: "{sys.executable}"
                env: {{ORCH_MACHINE_ID: {lab.id}-laptop, LAB: "{lab.dir}"}}
            workloads:
              gated: {{command: sh gated.sh, files: [gated.sh], metric: {{pattern: 'took ([0-9]+) s'}}}}
        """)
        try:
            lab.orch("run", "--workloads", "gated", "--trials", "3", "--detach")
            until((lab.dir / "pid").exists)
            lab.source = None
            yield lab
        finally:
            (lab.dir / "gate").touch()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_attach_follows_it_to_its_end(detached):
    with ThreadPoolExecutor() as pool:
        attach = pool.submit(detached.orch, "attach")
        try:
            until(lambda: attach.done() or detached.query("SELECT 1 FROM trials"))
            assert not attach.done(), attach.result()
        finally:
            (detached.dir / "gate").touch()
        attach.result()
    (cell,) = detached.json("export")["cells"]
    assert (cell["status"], cell["value"]) == ("ok", pytest.approx(2))
    assert [(trial["number"], trial["value"]) for trial in cell["trials"]] == [(1, 2), (2, 2), (3, 2)]
    assert detached.orch("logs").stdout.count("took 2 s") == 3
    assert not list(detached.dir.glob("work/runs/*"))


def test_cancel_stops_it_and_keeps_the_finished_trial(detached):
    pid = int((detached.dir / "pid").read_text())
    assert is_running(pid)
    detached.orch("cancel")
    assert not is_running(pid)
    (cell,) = detached.json("export")["cells"]
    assert cell["status"] == "cancelled"
    assert [trial["value"] for trial in cell["trials"] if trial["status"] == "ok"] == [2]
    assert not list(detached.dir.glob("work/runs/*"))
