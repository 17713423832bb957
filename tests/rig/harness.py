"""Starts the harness as the agent does, and lets tests import the workloads."""

import json
import os
import subprocess
import sys
import textwrap
import uuid

from orchestrator.paths import WORKLOADS

if str(WORKLOADS) not in sys.path:
    sys.path.append(str(WORKLOADS))


class Started:
    def __init__(self, folder, file, params, env=None, **facts):
        name = uuid.uuid4().hex
        self.result, trial = folder / f"{name}.jsonl", folder / f"{name}.json"
        self.result.touch()
        trial.write_text(json.dumps({"params": params, "quick": True, "carry": None, "nodes": None, **facts}))
        ours = {"PYTHONPATH": str(WORKLOADS), "ORCH_TRIAL": str(trial), "ORCH_RESULT": str(self.result)}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "orch_harness", file],
            cwd=folder,
            env={**os.environ, **ours, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self):
        """The last event, with all of them under `events`."""
        try:
            log, _ = self.process.communicate(timeout=400)
        finally:
            self.process.terminate()
        events = [json.loads(line) for line in self.result.read_text().splitlines()]
        assert events, log
        assert (self.process.returncode != 0) == (events[-1]["event"] == "fail"), log
        return {**events[-1], "events": events, "log": log}


def run(folder, file, params=None, **options):
    return Started(folder, file, params or {}, **options).finish()


def ok(event):
    assert event["event"] == "result" and event["valid"], (event.get("reason"), event["log"])
    assert event["value"] > 0
    return event["details"]


def write(folder, source):
    (folder / "mine.py").write_text(textwrap.dedent(source))
    return "mine.py"
