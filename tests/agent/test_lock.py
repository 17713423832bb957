"""A machine's id."""

import hashlib
import os
import subprocess
import sys

import pytest

from orchestrator import paths
from orchestrator.agent import lock


@pytest.mark.parametrize("missing", [(), ("_sha2", "_sha256")])
def test_the_id_stays_that_of_the_release(monkeypatch, missing):
    monkeypatch.delenv("ORCH_MACHINE_ID", raising=False)
    monkeypatch.setattr(lock, "_read", lambda path: "abc")
    for module in missing:
        monkeypatch.setitem(sys.modules, module, None)
    assert lock.machine_id() == hashlib.sha256(f"abc{os.uname().nodename}".encode()).hexdigest()[:16]


def test_starting_the_agent_does_not_load_openssl():
    code = "import sys, agent.server, agent.hardware.probe; agent.lock.sha256(b''); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-Sc", code], cwd=paths.AGENT.parent, text=True)
    assert "_hashlib" not in loaded.split()
