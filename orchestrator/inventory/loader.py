"""Reading an inventory, and checking that its parts name each other rightly."""

import difflib
import functools
from pathlib import Path
from typing import Any

from .. import paths
from ..errors import BadInput
from ..records import Value, format_value
from ..text import suggest
from . import document
from .hosts import NAME, Block, read_groups, read_hosts
from .mistakes import Mistakes, line_of
from .schema import CATALOG_KEYS, Alerts, Inventory, Retention, Suite, Workload
from .values import PLACEHOLDER

SECTIONS = ("defaults", "hosts", "overrides", "groups", "workloads", "suites", "alerts", "retention")


def load(path: Path | str) -> Inventory:
    """Raises BadInput with the file, line and cause of each mistake."""
    path = Path(path)
    folder = path.absolute().parent
    mistakes = Mistakes(path)
    top = _read(path, mistakes)
    # As in Compose files, x-... keys are a place for anchors.
    mistakes.unknown_keys([key for key in top if not key.startswith("x-")], SECTIONS)
    line = {name: line_of(top, [name], 1) for name in SECTIONS}
    section = {name: mistakes.mapping(top.get(name), line[name], name) for name in SECTIONS}

    workloads = _read_workloads(section["workloads"], folder, mistakes)
    alerts = mistakes.build(Alerts, section["alerts"], line["alerts"], "alerts")
    retention = mistakes.build(Retention, section["retention"], line["retention"], "retention")
    hosts = read_hosts(section["defaults"], section["hosts"], section["overrides"], folder, mistakes)
    inventory = Inventory(
        path=path.absolute(),
        hosts=hosts,
        groups=read_groups(section["groups"], hosts, mistakes),
        workloads=workloads,
        alerts=alerts or Alerts(),
        retention=retention or Retention(),
    )
    for name, given in section["suites"].items():
        mistakes.convert(NAME, name, name.line, "suites")
        if suite := mistakes.build(Suite, given, name.line, f"suites.{name}"):
            for steps, cause in _suite_mistakes(suite, inventory):
                mistakes.add(line_of(given, steps, name.line), cause, f"suites.{name}")
            inventory.suites[str(name)] = suite
    _check_expectations(
        [section["defaults"], *section["hosts"].values(), *section["overrides"].values()], workloads, mistakes
    )
    mistakes.stop_if_any()
    return inventory


@functools.cache
def catalog() -> dict[str, Workload]:
    """The built-in workloads."""
    path = paths.WORKLOADS / "catalog.yaml"
    mistakes = Mistakes(path)
    top = _read(path, mistakes)
    built = {
        str(name): mistakes.build(Workload, given, name.line, name, name=name, folder=paths.WORKLOADS)
        for name, given in top.items()
        if not name.startswith("x-")
    }
    mistakes.stop_if_any()
    return {name: workload for name, workload in built.items() if workload}


def _read(path: Path, mistakes: Mistakes) -> dict[Any, Any]:
    try:
        return mistakes.mapping(document.read(path), 1, "")
    except document.Mistake as mistake:
        mistakes.add(mistake.line, mistake.cause)
        return {}


def _read_workloads(entries: Block, folder: Path, mistakes: Mistakes) -> dict[str, Workload]:
    workloads = {}
    for name, given in entries.items():
        place = f"workloads.{name}"
        mistakes.convert(NAME, name, name.line, "workloads")
        if name in catalog():
            cause = f"{name!r} is a built-in workload. Rename yours; a suite or --set changes its parameters."
            mistakes.add(name.line, cause, "workloads")
            continue
        workload = mistakes.build(Workload, given, name.line, place, CATALOG_KEYS, name=name, folder=folder)
        if workload is None:
            continue
        for word in PLACEHOLDER.findall(workload.command):
            if word not in workload.params:
                cause = f"{{{word}}} is not under `params`. {suggest(word, workload.params, 'Parameters')}"
                mistakes.add(line_of(given, ["command"], name.line), cause, f"{place}.command")
        for word in set(PLACEHOLDER.findall(workload.setup or "")) & set(workload.params):
            cause = f"`setup` runs once for all parameters, so it cannot use {{{word}}}. Prepare all cases."
            mistakes.add(line_of(given, ["setup"], name.line), cause, f"{place}.setup")
        workloads[str(name)] = workload
    return workloads


def _check_expectations(blocks: list[Any], workloads: dict[str, Workload], mistakes: Mistakes) -> None:
    """A misspelt workload would never be checked. One like no known name may be of imported results."""
    for block in blocks:
        for key in ("expect", "at_least"):
            block = block.get(key) if isinstance(block, dict) else None
        for name in block if isinstance(block, dict) else ():
            known = catalog() | workloads
            if name not in known and difflib.get_close_matches(name.lower(), known, cutoff=0.8):
                cause = f"no workload is named {name!r}. {suggest(name, known)}"
                mistakes.add(name.line, cause, "expect.at_least")


def _suite_mistakes(suite: Suite, inventory: Inventory) -> list[tuple[list[str], str]]:
    """Each with the keys that lead to it."""
    found = []
    if suite.hosts is not None:
        try:
            inventory.select(suite.hosts)
        except BadInput as error:
            found.append((["hosts"], str(error)))
    if suite.schedule is not None:
        from .cron_expression import Expression

        try:
            Expression(suite.schedule)
        except BadInput as error:
            found.append((["schedule"], str(error)))
    for name, params in suite.workloads.items():
        known = catalog() | inventory.workloads
        if name not in known:
            found.append((["workloads", name], f"no workload is named {name!r}. {suggest(name, known)}"))
            continue
        for param, values in params.items():
            if cause := _param_mistake(known[name], param, values):
                found.append((["workloads", name, param], cause))
    return found


def _param_mistake(workload: Workload, param: str, values: list[Value]) -> str | None:
    if param not in workload.params:
        return f"{workload.name} has no parameter {param!r}. {suggest(param, workload.params, 'It has')}"
    accepted = [format_value(word) for word in workload.accepts.get(param, [])]
    for value in values:
        if accepted and not any(_fits(value, word) for word in accepted):
            meaning = {"int": "a whole number above 0", "number": "a number"}
            choices = " or ".join(meaning.get(word, word) for word in accepted)
            return f"{workload.name}'s {param} takes {choices}, not {format_value(value)!r}."
    return None


def _fits(value: Value, word: str) -> bool:
    if word == "int":
        return type(value) is int and value > 0
    if word == "number":
        return type(value) in (int, float)
    return format_value(value) == word
