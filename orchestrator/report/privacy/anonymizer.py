"""Anonymous copies of the store's records. A page that is made from them has nothing to leak."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any, cast

from ... import health
from ...agent.protocol.environment import Installed
from ...agent.protocol.experiment import Variant
from ...agent.protocol.probe import Probe
from ...analysis import attempts, targets
from ...analysis.results import Result
from ...health import drained
from ...inventory import Inventory, catalog
from ...records import Cell, Json, Machine, Run
from ...store import Store
from ...store.history import cluster_nodes
from ..wording import natural
from . import details
from .fields import FIELDS, NAMING, Rule
from .messages import LEFT_OUT, vouched
from .names import Names

_OUR_IMAGE = re.compile(r"(?:.*/)?(?P<name>orch:(?:cpu|cu\d+|rocm[\d.]+|dockerfile|shipped)-[0-9a-f]{12})")
_PYTHON = re.compile(r"(?:/usr(?:/local)?/bin/)?python[\d.]*")
_LIBRARY_VARIABLE = re.compile(
    r"(?:OMP|GOMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|CUDA|CUDNN|CUBLAS|NCCL|NVIDIA|HIP|HSA|ROCR|MIOPEN|PYTORCH|TORCH)"
    r"_[A-Z0-9_]+|PATH|PYTHONPATH|LD_PRELOAD|LD_LIBRARY_PATH"
)
_LOGS_OF_HOST = re.compile(r"(`orch logs \S+) --hosts [^`]*")  # no command knows a stand-in
_SHARED = (Cell, Run, Machine, Probe, Installed)  # these are copied once, however many hold them


class Anonymizer:
    def __init__(self, store: Store, inventory: Inventory | None, cells: list[Cell]) -> None:
        """`cells` are all that the page is to be made from."""
        self._store, self._inventory = store, inventory
        self._originals = {cell.id: cell for cell in cells}
        self._names = names = Names(inventory, cluster_nodes(store))
        names.learn(cells)
        # Numbered in the order of the rows and the columns, which then stays.
        for host in sorted(dict.fromkeys(cell.host for cell in cells), key=natural):
            names.host(host)
        settings = dict.fromkeys((cell.workload, *param) for cell in cells for param in cell.params.items())
        for setting in sorted(settings, key=lambda setting: natural(str(setting[2]))):
            names.value(*setting)
        self._copier = _Copier(names)
        self.host = names.host

    def cells(self, cells: list[Cell]) -> list[Cell]:
        return [self._copier.copy(cell) for cell in cells]

    @property
    def store(self) -> Store:
        """In place of the store, so that what is read later is anonymous too."""
        return cast(Store, _StoreView(self._store, self._copier, {"reading"}))

    def target(self, target: str, cells: list[Cell]) -> str:
        """A HOST[:DEVICE][@LABEL] that the user typed, as the copies spell it."""
        cell = targets.matching(target, map(Result, attempts.latest(cells)))[0].cell
        rest = target.removeprefix(cell.host)
        device = cell.device if rest.startswith(f":{cell.device}") else None
        has_label = cell.label and rest == targets.spell("", device, cell.label)
        label = self._names.name(cell.label) if has_label and cell.label else None
        return targets.spell(self.host(cell.host), device, label)

    def survey(self, hosts: list[str] | None, loaded: Iterable[Cell]) -> health.Survey:
        """The rules match cells to the history and the inventory by name, so names are replaced last.

        `loaded` are copies that have their traces, and so need not be read and copied again.
        """
        copier = _Copier(self._names, kept=NAMING)
        view = _StoreView(self._store, copier, {"reading", "notes", "runs", "folder", "path"})
        known = (Result(_named(cell, self._originals[cell.id], copier)) for cell in loaded)
        found, levels = health.survey(cast(Store, view), self._inventory, hosts, known)
        # A card that is gone is in old probes only.
        view.cells(hosts={finding.host for finding in found if finding.kind == "changed"})
        for cell in view.seen:
            self.host(cell.host)
            for name, unit, *_ in cell.measures:
                self._names.name(name)
                self._names.unit(unit)
        found = [
            replace(each, message=each.gist, causes=()) if each.gist == drained.GIST else each
            for each in found
        ]
        found = [replace(each, message=_LOGS_OF_HOST.sub(r"\1", each.message)) for each in found]
        return health.Survey([self._copier.copy(finding) for finding in found], levels)


class _StoreView:
    """A store whose cells and traces are copied as they are read. Of its other methods, it has `direct`."""

    def __init__(self, store: Store, copier: "_Copier", direct: set[str]) -> None:
        self._store, self._copier = store, copier
        vars(self).update({name: getattr(store, name) for name in direct})
        self.seen: list[Cell] = []

    def cells(self, *filters: Any, **named: Any) -> list[Cell]:
        found = self._store.cells(*filters, **named)
        self._copier.names.learn(found)
        self.seen += found
        return [self._copier.copy(cell) for cell in found]

    def load_traces(self, cells: Iterable[Cell]) -> None:
        distinct = {cell.id: cell for cell in cells}.values()
        self._store.load_traces(distinct)
        for trial in (trial for cell in distinct for trial in cell.trials):
            trial.samples, trial.log = self._copier.copy(trial.samples), trial.log and LEFT_OUT


class _Copier:
    """Copies a record by the rules of its fields. Those with a rule in `kept` stay as they are."""

    def __init__(self, names: Names, kept: Collection[Rule] = ()) -> None:
        self.names = names
        self._copies: dict[int, tuple[object, Any]] = {}  # with the original, so that its id is not reused
        self._built_in, self._in_built_in = set(catalog()), False
        rules: dict[Rule, Callable[[Any, Any], Any]] = {  # of a value and its record
            Rule.RECORD: lambda value, _: _each(self.copy, value),
            Rule.MACHINE: lambda value, _: names.stand_in("machine", value),
            Rule.CARD: lambda value, _: names.card(value),
            Rule.FILE: lambda value, _: names.stand_in("file", value),
            Rule.DIGEST: lambda value, _: names.stand_in("digest", value),
            Rule.IMAGE: lambda value, _: self._image(value),
            Rule.PYTHON: lambda value, _: self._unless(_PYTHON, "python", value),
            Rule.VARIABLES: lambda value, _: [self._variable(name) for name in value],
            Rule.FINGERPRINTS: lambda value, _: {self._variable(name): own for name, own in value.items()},
            Rule.NODES: lambda value, _: {names.node(name): self.copy(node) for name, node in value.items()},
            Rule.MARKED: lambda value, _: LEFT_OUT,
            Rule.NOTE: lambda value, _: f"[{names.stand_in('note', value)} left out]",
            Rule.MESSAGE: lambda value, record: vouched(value, getattr(record, "kind", "")),
            Rule.DETAILS: lambda value, _: details.anonymous(value, names, self._in_built_in),
            Rule.VERSIONS: lambda value, _: details.versions(value, names),
            Rule.KIND: lambda value, _: names.name(value),
            Rule.HOST: lambda value, _: names.host(value),
            Rule.NAME: lambda value, _: _each(names.name, value),
            Rule.UNIT: lambda value, _: names.unit(value),
            Rule.WORKLOAD: lambda value, _: names.workload(value),
            Rule.VERSION: lambda value, _: self._version(value),
            Rule.PARAMS: lambda value, record: self._params(record.workload, value),
            Rule.METRICS: lambda value, _: {names.name(name): self.copy(own) for name, own in value.items()},
            Rule.VARIANT: lambda _, record: self._variant(record),
            Rule.SENTENCE: lambda value, _: names.in_text(value),
        }
        self._steps = {
            kind: [
                (field, None if rule is Rule.PUBLIC or rule in kept else rules[rule])
                for field, rule in fields.items()
                if rule is not Rule.DROPPED
            ]
            for kind, fields in FIELDS.items()
        }

    def copy(self, record: Any) -> Any:
        if id(record) in self._copies:
            return self._copies[id(record)][1]
        if isinstance(record, Cell):
            self._in_built_in = record.workload in self._built_in
        fields = {}
        for field, rule in self._steps[type(record)]:
            value = getattr(record, field)
            fields[field] = rule(value, record) if rule and value else value
        copy = type(record)(**fields)
        if isinstance(record, _SHARED):
            self._copies[id(record)] = record, copy
        return copy

    def _unless(self, public: re.Pattern[str], kind: str, text: str) -> str:
        return text if public.fullmatch(text) else self.names.stand_in(kind, text)

    def _variable(self, name: str) -> str:
        return self._unless(_LIBRARY_VARIABLE, "variable", name)

    def _image(self, image: str) -> str:
        """One that we built keeps its name, which tells the build of torch, but not its registry."""
        ours = _OUR_IMAGE.fullmatch(image)
        if not ours or image.startswith("localhost/orch:"):
            return image if ours else self.names.stand_in("image", image)
        return f"{self.names.stand_in('registry', image.removesuffix(ours['name']))}/{ours['name']}"

    def _version(self, version: str) -> str:
        """A workload's is our hash, or the user's name for it."""
        is_public = re.fullmatch(r"[0-9a-f]{12}|[\d.]+", version)
        return version if is_public else self.names.name(version)

    def _params(self, workload: str, params: Json) -> Json:
        names = self.names
        return {names.name(name): names.value(workload, name, value) for name, value in params.items()}

    def _variant(self, variant: Variant) -> str:
        name, mark, again = variant.name.rpartition(" #")
        name, again = (name, mark + again) if mark and again.isdigit() else (variant.name, "")
        if variant.commit:
            return self.names.stand_in("revision", name) + again
        if variant.workload in (name, variant.name) or "=" not in name:
            return self.names.workload(variant.name, is_command=True)
        parameter, _, value = name.partition("=")
        shown = (
            value
            if re.fullmatch(r"-?\d*\.?\d+", value)
            else self.names.value(variant.workload, parameter, value)
        )
        return f"{self.names.name(parameter)}={shown}{again}"


def _named(copy: Cell, original: Cell, copier: _Copier) -> Cell:
    """What `copier`, which keeps names, would make of the original."""

    def names(record: object) -> dict[str, Any]:
        return {
            field: getattr(record, field) for field, rule in FIELDS[type(record)].items() if rule in NAMING
        }

    trials = [replace(own, **names(trial)) for own, trial in zip(copy.trials, original.trials, strict=True)]
    run, machine = copier.copy(original.run), copier.copy(original.machine)
    return replace(copy, **names(original), run=run, machine=machine, trials=trials)


def _each(rule: Callable[[Any], Any], value: Any) -> Any:
    return type(value)(map(rule, value)) if isinstance(value, list | tuple) else rule(value)
