"""What is wrong with the fleet now: the store's history, put through the rules in this package."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..analysis import attempts
from ..analysis.directions import Directions
from ..analysis.results import Result
from ..errors import BadInput
from ..inventory import Inventory, patterns
from ..inventory.cron_expression import Expression
from ..records import Cell, Run
from ..store import Store, schedules
from ..store import history as stored_history
from ..store.history import Cells, without_garbage_collection
from ..store.trends import Acceptance, History, Series, accepted_run
from ..text import moment
from . import accepted as acceptances
from . import (
    changed,
    confirmation,
    drained,
    expectation,
    faults,
    hardware,
    noise,
    outlier,
    regression,
    scope,
    stale,
)
from .endings import Assessment
from .finding import KINDS, Finding, merged


class Checkup(NamedTuple):
    hosts: list[str]
    measured: list[str]  # those of the hosts that have a history
    findings: list[Finding]
    one_offs: int  # the number of runs that were left out as one-off commands


class Survey(NamedTuple):
    findings: list[Finding]
    levels: dict[int, float]  # by cell: the value that its score's series is held to today


def checkup(store: Store, inventory: Inventory | None, pattern: str | None, accepting: list[str]) -> Checkup:
    """Accepts these targets, then judges the matching hosts: the inventory's, or else the store's."""
    if inventory:
        entries = inventory_entries(store, inventory)
        clusters = {name: entry for name, entry in entries.items() if name != entry}
        hosts = inventory.select(pattern, clusters) if pattern else list(entries)
    else:
        stored, clusters = stored_history.host_names(store), stored_history.cluster_nodes(store)
        clusters = {name: entry for name, entry in clusters.items() if name in stored}
        hosts = patterns.select(pattern, {name: [] for name in stored}, None, clusters) if pattern else stored
    for target in accepting:
        acceptances.accept(store, target, inventory)
    judged = assess(store, inventory)
    found = merged(_of_hosts(judged.findings, hosts if pattern else None))
    # A cluster is measured through its nodes.
    hosts = [name for name in hosts if name in judged.history.visits or name not in clusters.values()]
    return Checkup(hosts, [name for name in hosts if name in judged.history.visits], found, judged.one_offs)


def findings(store: Store, inventory: Inventory | None, hosts: Iterable[str] | None = None) -> list[Finding]:
    """The open findings, worst kind first, one per metric. Hosts that are left out still serve as twins."""
    return _of_hosts(assess(store, inventory).findings, hosts)


def survey(
    store: Store, inventory: Inventory | None, hosts: Iterable[str] | None, loaded: Iterable[Result]
) -> Survey:
    """The merged findings, and the levels behind them."""
    judged = assess(store, inventory, loaded)
    levels: dict[int, float] = {}
    for series, level in judged.levels.items():
        if level is not None and not series.is_further:
            levels |= dict.fromkeys((point.cell for point in series.points), series.value_of(level))
    return Survey(merged(_of_hosts(judged.findings, hosts)), levels)


@without_garbage_collection()
def assess(store: Store, inventory: Inventory | None, loaded: Iterable[Result] = ()) -> Assessment:
    """Results that the caller has `loaded`, with their traces, are not read and judged again."""
    known = {result.cell.id: result for result in loaded}
    with store.reading():
        history, runs = stored_history.read(store), store.runs()
        hidden = {run.id for run in runs if run.hidden}
        # Or what was accepted of a hidden run would fall on the run before it.
        accepted = [each for each in acceptances.read(store) if each.run not in hidden]
        entries = inventory_entries(store, inventory) if inventory else {}
        for name, entry in entries.items():
            if name != entry and name in history.probed:  # a cluster answers through its nodes
                history.probed[entry] = max(history.probed.get(entry, 0), history.probed[name])
        one_offs = scope.leave_out_one_offs(store, inventory, runs, history)
        nights = stored_history.measured_again(store)
        last = _last_cells(store, history, known)
        fleet = _current(history, last)
        retired = scope.retired(inventory, runs, history, fleet) if inventory else set()
        fleet = [series for series in fleet if series not in retired]
        for series in _with_further(fleet):
            metric = series.metric and series.metric.name
            series.accepted_run = accepted_run(accepted, series.host, series.device, series.label, metric)
        newest = {series.points[-1].cell for series in fleet} - known.keys()
        store.load_traces(traced := [cell for cell in last if cell.id in newest])
        cell = Cells(store, [], [*traced, *(result.cell for result in known.values())])
        sound = _without_old_directions(fleet)
        found, levels = _slow(sound, cell, nights, _former_names(last, entries))
        found += _faults_and_changes(history, fleet, accepted, cell, known, nights)
        found += hardware.find(store, history, fleet, accepted, cell, inventory.groups if inventory else {})
        found = _told_once(found)
        if inventory:
            found += _unmet_expectations(inventory, entries, history, sound, cell)
            found += _stale_schedules(inventory, history, store, runs)
            found = [finding for finding in found if finding.host in entries]
        found += drained.findings(store)  # also of a host that has left the inventory
        _note_older_scores(store, history, found, cell)
    found.sort(key=lambda f: (KINDS.index(f.kind), f.subject, f.topic, f.further or ""))
    by_id = {run.id: run for run in runs}
    return Assessment(
        found, history, by_id, fleet, retired, levels, accepted, cell, inventory, entries, one_offs
    )


def _slow(
    fleet: list[Series], cell: Cells, nights: dict[int, int], former_names: set[str]
) -> tuple[list[Finding], dict[Series, float | None]]:
    """The regressions and outliers, and the level of each series that was judged."""
    # A rented host is another machine each time: it has no past of its own, and is nobody's twin.
    owned = [series for series in fleet if not series.rented]
    owned += noise.steady([each for series in owned for each in series.further])
    noises = noise.estimate(owned)
    standings = {series: regression.replay(series, noises[series].cautious) for series in owned}
    found = [(s, regression.describe(s, drop, cell, nights)) for s, (_, drop) in standings.items() if drop]
    found += outlier.find([series for series in owned if series.host not in former_names], noises, cell)
    found = [(series, finding) for series, finding in found if not noise.has_turned_unsteady(series)]
    confirmation.settle(found, standings, noises, nights)
    return [finding for _, finding in found], {series: level for series, (level, _) in standings.items()}


def _former_names(last: list[Cell], entries: dict[str, str]) -> set[str]:
    """Hosts that left the inventory, whose machine is in it under another name and must not count twice."""
    machines = {cell.host: probe.machine_id for cell in last if (probe := cell.machine.probe)}
    listed = {machine for host, machine in machines.items() if machine and host in entries}
    return {host for host, machine in machines.items() if machine in listed and host not in entries}


def _of_hosts(found: list[Finding], hosts: Iterable[str] | None) -> list[Finding]:
    wanted = None if hosts is None else set(hosts)
    return [finding for finding in found if wanted is None or finding.host in wanted]


def inventory_entries(store: Store, inventory: Inventory) -> dict[str, str]:
    """Each name under which the inventory's machines are stored, and the host or group that it belongs to."""
    entries = {name: name for name in [*inventory.hosts, *inventory.groups]}
    if any(host.slurm and host.slurm.each_node for host in inventory.hosts.values()):
        nodes = stored_history.cluster_nodes(store)
        entries |= {node: name for node, name in nodes.items() if name in entries}
    return entries


def _with_further(fleet: list[Series]) -> list[Series]:
    return [each for series in fleet for each in (series, *series.further)]


def _last_cells(store: Store, history: History, known: dict[int, Result]) -> list[Cell]:
    """That of each series, oldest first."""
    ids = {series.points[-1].cell for series in history.series}
    last = [known[cell].cell for cell in ids & known.keys()] + store.cells(ids=ids - known.keys())
    return sorted(last, key=lambda cell: (cell.run.recency, cell.id))


def _current(history: History, last: list[Cell]) -> list[Series]:
    """Leaves out series that ended: an edited workload, a card that is gone, a failure before the probe."""
    seen = {
        (host, v.label): v.hardware for host, visits in history.visits.items() for v in visits if v.hardware
    }
    # A failure before the probe is a finding of its own, and must not close those about the host's devices.
    probed = [cell for cell in last if not cell.never_saw_host]
    live = {cell.id for cell in attempts.current(last)}
    if len(probed) < len(last):
        live.update(cell.id for cell in attempts.current(probed))
    return [
        series
        for series in history.series
        if series.points[-1].cell in live
        if not (now := seen.get((series.host, series.label))) or now.model(series.device) == series.model
    ]


def _without_old_directions(fleet: list[Series]) -> list[Series]:
    scores = {
        series: (
            (series.case.workload, series.case.version, metric.name, metric.unit),
            metric.higher_is_better,
        )
        for series in sorted(
            fleet, key=lambda each: next((p.cell for p in reversed(each.points) if p.values), 0)
        )
        if (metric := series.metric)
    }
    directions = Directions(scores.values())
    old = {
        series for series, (score, is_higher) in scores.items() if not is_higher and directions.rises(score)
    }
    return [series for series in fleet if series not in old]


def _note_older_scores(store: Store, history: History, found: list[Finding], cell: Cells) -> None:
    """Says so in each finding that rests on a score which is not from the latest attempt."""
    ids = [*(series.points[-1].cell for series in history.series), *history.unreached.values()]
    hosts = {finding.host for finding in found} | {cell(f.twin).host for f in found if f.twin}
    tried = attempts.in_any_version(store.cells(ids=ids, hosts=hosts))
    for finding in found:
        for whose, cell_id in (("This", finding.cell), ("The twin's", finding.twin)):
            if finding.workload and cell_id and (scored := cell(cell_id)).values:
                latest, run = tried[attempts.Spot.of(scored)][-1], scored.run
                if latest.id != scored.id:
                    outcome = "gave none that can be judged" if latest.values else f"ended as {latest.status}"
                    finding.message += (
                        f" {whose} {finding.further or 'score'} is older, from run {run.name} "
                        f"on {moment(run.started)}: "
                        f"the latest attempt, in run {latest.run.name}, {outcome}."
                    )


def _faults_and_changes(
    history: History,
    fleet: list[Series],
    accepted: list[Acceptance],
    cell: Cells,
    known: dict[int, Result],
    nights: dict[int, int],
) -> Iterator[Finding]:
    for series in fleet:
        excused = accepted_run(accepted, series.host, series.device, series.label)
        found = faults.failed(series, excused, cell), faults.throttled(series, excused, cell, known, nights)
        yield from filter(None, found)
    for host, visits in history.visits.items():
        excused = accepted_run(accepted, host, None, visits[-1].label)
        if finding := faults.unreachable(host, visits, history.probed.get(host, 0), excused, cell):
            yield finding
        yield from changed.find(host, visits, accepted, fleet, cell)


def _told_once(found: list[Finding]) -> list[Finding]:
    """A link that has narrowed so far as to be a `hardware` finding is not `changed` as well."""
    narrow = {(f.host, f.device): f for f in found if hardware.is_of_a_link(f)}
    kept = []
    for each in found:
        if (each.kind, each.topic) == ("changed", "link") and (fault := narrow.get((each.host, each.device))):
            fault.message += "" if fault.message.endswith(each.gist) else f" {each.gist}"
        else:
            kept.append(each)
    return kept


def _unmet_expectations(
    inventory: Inventory, entries: dict[str, str], history: History, fleet: list[Series], cell: Cells
) -> Iterator[Finding]:
    by_host: dict[str, list[Series]] = defaultdict(list)
    for series in fleet:
        by_host[series.host].append(series)
    clusters = {entry for name, entry in entries.items() if name != entry and name in history.visits}
    for name, entry in entries.items():
        if not (host := inventory.hosts.get(entry)) or not (host.expect.of_hardware or host.expect.bounds):
            continue
        groups = [group for group, members in inventory.groups.items() if name in members]
        shared = [series for group in groups for series in by_host[group] if series.points]
        if (visits := history.visits.get(name, [])) or shared:
            yield from expectation.find(name, host, visits, by_host[name], shared, cell)
        elif name not in clusters and not host.rented_per_run:  # which stand for no one machine
            yield expectation.never_seen(name, _last_edit(inventory))


def _last_edit(inventory: Inventory) -> float:
    try:
        return inventory.path.stat().st_mtime
    except OSError:
        return time.time()


def _stale_schedules(
    inventory: Inventory, history: History, store: Store, runs: list[Run]
) -> Iterator[Finding]:
    for name, suite in inventory.suites.items():
        installed = schedules.read(store, name)
        if not suite.schedule or (installed and installed.expression is None):
            continue
        try:
            schedule = Expression((installed and installed.expression) or suite.schedule)
            hosts = inventory.select(suite.hosts)
        except BadInput:
            continue  # `orch schedule` explains a broken suite; it must not hide the other findings
        own = [run for run in runs if run.suite == name and run.source is None]
        yield from stale.find(name, hosts, own, installed and installed.time, schedule, history)
