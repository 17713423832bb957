"""Decides what an execution amounts to. A number is kept only if nothing speaks against it."""

from __future__ import annotations

import signal
from typing import Any

from .events import is_number
from .execution import Execution

_WALL_TIME = {"name": "time", "pattern": None, "unit": "s", "higher_is_better": False}
_CLOCK_SLACK_SECONDS = 0.05


def judge(execution: Execution, cell: dict[str, Any]) -> dict[str, Any]:
    """The fields of a trial's journal record."""
    ending, events, word = execution.ending, execution.events, execution.events.last_word
    trial: dict[str, Any] = {"seconds": ending.get("seconds"), "details": {}, "warnings": []}
    if isinstance(word.get("details"), dict):
        trial["details"] = word["details"]
    if isinstance(word.get("warnings"), list):
        given = filter(_is_warning, word["warnings"][:20])
        trial["warnings"] = [{"kind": w["kind"][:60], "message": w["message"][:2000]} for w in given]
    if "started" in ending:
        start = ending["started"] if events.start is None else events.start
        trial["span"] = [start, events.stop or ending["started"] + ending["seconds"]]

    status, reason = failure(execution, cell["timeout"]) or _objection(word, trial, cell) or ("ok", None)
    if status == "ok":
        value, reason = _score(execution, cell, trial)
        status = "failed" if reason else "ok"
        trial["value"] = value
        if value and cell["metric"] == _WALL_TIME and value > trial["seconds"] + _CLOCK_SLACK_SECONDS:
            trial["is_score"] = "value" in word  # it cannot be this trial's time
    if ending.get("left_running") and status == "ok" and events.last_word.get("event") != "result":
        message = (
            "Processes that it started were still running when it ended; they were killed, and not timed."
        )
        trial["warnings"].append({"kind": "left-running", "message": message})
    return {**trial, "status": status, "reason": reason}


def failure(execution: Execution, timeout: float) -> tuple[str, str] | None:
    """How the process itself went wrong, whatever it printed."""
    ending, word = execution.ending, execution.events.last_word
    if "unstartable" in ending:
        return "failed", f"cannot start {ending['unstartable']}. Install it on the host, or send it as a file"
    if "code" not in ending:
        return "failed", "the process that watched over the trial was killed"
    if ending["timed_out"]:
        return "timeout", f"no end after {timeout:g} s. Allow more with --timeout"
    if ending["stopped"]:
        return "cancelled", "the trial was stopped"
    if word.get("event") == "fail":
        return "failed", str(word.get("reason") or "it reported a failure")
    if ending["out_of_memory"]:
        return "failed", "out of memory: the kernel killed it. Choose a smaller size or batch"
    if ending["code"] and word.get("valid", True) is not False:
        return "failed", _describe_exit(ending["code"], execution.log)
    if execution.events.fault:
        return "failed", execution.events.fault
    return None


def _objection(word: dict[str, Any], trial: dict[str, Any], cell: dict[str, Any]) -> tuple[str, str] | None:
    if word.get("event") == "skip":
        return "skipped", str(word.get("reason") or "it does not apply to this hardware")
    if word.get("valid", True) is not True:
        return "invalid", str(word.get("reason") or "the workload found its own answer wrong")
    if cell["gpus"] and trial["details"].get("device") == "cpu":
        return "failed", "it was given a GPU but ran on the CPU. Check its torch build and the driver"
    return None


def _score(
    execution: Execution, cell: dict[str, Any], trial: dict[str, Any]
) -> tuple[float | None, str | None]:
    """The value, or why there is none."""
    events, metric = execution.events, cell["metric"]
    if "value" in events.last_word:
        value = events.last_word["value"]
        return (value, None) if is_number(value) else (None, "the value of its result is not a finite number")
    if metric["pattern"]:
        if execution.match is None:
            return None, f"nothing in its output matches the metric's pattern {metric['pattern']!r}"
        try:
            value = float(execution.match)
        except ValueError:
            value = None
        problem = f"the metric's pattern found {execution.match[:80]!r}, which is not a finite number"
        return (value, None) if is_number(value) else (None, problem)
    if metric["unit"] != "s" or metric["higher_is_better"]:
        return None, f"it reported no {metric['name']}. Give the metric a pattern, or write a result event"
    if events.start is None and events.stop is None:
        if cell["environment"]["runtime"] != "native":
            message = "The time includes starting the container. Write start and stop events to leave it out."
            trial["warnings"].append({"kind": "startup-included", "message": message})
        return trial["seconds"], None
    start, stop = trial["span"]
    if stop <= start:
        return None, "its start and stop events came too close together to time. Give it more work"
    if stop - start > 1.01 * trial["seconds"] + _CLOCK_SLACK_SECONDS:
        return None, "its start and stop events are further apart than it ran. Did the clock jump?"
    return stop - start, None


def _describe_exit(code: int, log: str) -> str:
    names = {number.value: number.name for number in signal.Signals}
    if code < 0:
        cause = f"killed by {names.get(-code, f'signal {-code}')}"
    else:
        cause = f"exit status {code}" + (f", as after {names[code - 128]}" if code - 128 in names else "")
    if "No space left on device" in log or "Disk quota exceeded" in log:
        return f"{cause}: a disk is full"
    if abs(code) % 128 == signal.SIGBUS or "bus error" in log.lower():
        return f"{cause}: a bus error, most likely because /dev/shm is too small"
    return cause


def _is_warning(warning: Any) -> bool:
    return isinstance(warning, dict) and all(isinstance(warning.get(key), str) for key in ("kind", "message"))
