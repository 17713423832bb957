"""Why a finding is no longer open. It is resolved only if its subject was measured again, and is well."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from pydantic import BaseModel

from ..analysis.results import Result
from ..inventory import Inventory
from ..records import Case, Run, Status
from ..store.history import Cells
from ..store.trends import Acceptance, History, Series, Visit, accepted_run, scores_of
from . import hardware
from .finding import Finding

_RECOVERY_RUNS = 5
_SHARE_LEFT, _MOST_LEFT = 2 / 3, 0.125  # of a gap; the rules close a finding before all of it is made up
_RESTARTED = "history restarted, as {}; whether it is well is not known"
_NOT_MEASURED = "it has not been measured since"
_REPLACED = "another finding has taken its place"


class Evidence(BaseModel):
    """What an open finding rested on, so that its end can be told from a change of its grounds."""

    run: int = 0
    version: str | None = None
    model: str | None = None
    metric: str | None = None  # with its unit and direction
    expect: str | None = None
    level: float | None = None  # the score that it was first held against
    gap: float | None = None  # and by how much it fell short of that

    def after(self, earlier: "Evidence | None") -> "Evidence":
        """Keeps the first level while the history lasts, as twins that slow down would drag it along."""
        if not earlier or earlier.level is None or _restart(earlier, self):
            return self
        return self.model_copy(update={"level": earlier.level, "gap": earlier.gap})


@dataclass
class Assessment:
    """The open findings, and all that they were judged from."""

    findings: list[Finding]
    history: History
    runs: dict[int, Run]
    fleet: list[Series]  # the scores that are still measured
    retired: set[Series]
    levels: dict[Series, float | None]  # of those that are held to their past, further metrics too
    accepted: list[Acceptance]
    cell: Cells
    inventory: Inventory | None
    entries: dict[str, str]
    one_offs: int  # the number of runs that were left out

    def evidence(self, finding: Finding) -> Evidence:
        run = self.cell(finding.cell).run.id if finding.cell else 0
        if finding.metrics and finding.severity and (series := self._judged(finding)):
            return _of_series(series, run=run, level=finding.severity.level, gap=finding.severity.size)
        return Evidence(run=run, expect=self._expect(finding))

    def has_restarted(self, finding: Finding, earlier: Evidence | None, since: float) -> bool:
        """Whether a slow result is of another history than the one that it was known from."""
        if not finding.metrics or not (series := self._judged(finding)):
            return False
        if earlier and earlier.version:
            return bool(_restart(earlier, _of_series(series)))
        return series.points[0].time > since  # an older release kept no evidence

    def size_then(self, finding: Finding, since: float) -> float | None:
        """How far a score was from its level in the first two runs of a fault. None for any other fault."""
        level = finding.severity and finding.severity.level
        if level is None or not (series := self._judged(finding)):
            return None
        first = scores_of([point for point in series.points if point.time >= since])[:2]
        return level - min(first) if first else None

    def ending(self, closed: Finding, evidence: Evidence | None) -> str | None:
        """What became of a finding, or None if it is resolved. An older release kept no `evidence`."""
        if self.inventory and closed.host not in self.entries:
            return "the host has left the inventory; if it was renamed, see `orch store rename-host`"
        evidence = evidence or Evidence()
        if run := self.runs.get(evidence.run):
            if run.hidden:
                return f"run {run.name}, which showed it, was hidden"
            if closed.workload and closed.kind != "expectation" and run.label != closed.label:
                return f"run {run.name}, which showed it, was given another label"
        visits = self.history.visits.get(closed.host, [])
        shown = evidence.run or next((v.run for v in reversed(visits) if v.time <= closed.since), 0)
        if closed.kind not in ("expectation", "stale") and self._accepted(closed, visits) >= max(shown, 1):
            return "it was accepted"
        if closed.kind == "expectation" and evidence.expect not in (None, self._expect(closed)):
            return "the host's `expect:` was edited"
        if closed.kind == "stale":
            is_measured = any(visit.time > closed.since for visit in visits[-1:])
            return None if is_measured else "its schedule has changed or run again, but it has no new result"
        if closed.kind == "unreachable":
            answered = max(self.history.probed.get(closed.host, 0), _last(visits, lambda v: v.reached))
            return None if answered >= max(shown, 1) else _NOT_MEASURED
        if closed.kind in ("regression", "outlier"):
            return self._of_score(closed, evidence)
        if closed.kind in ("failed", "throttled"):
            return self._of_attempt(closed, shown)
        return self._of_host(closed, visits, shown)

    def _of_score(self, closed: Finding, evidence: Evidence) -> str | None:
        if not (series := self._judged(closed)):
            if not (scores := self._at(closed, self._live)):
                return self._why_gone(closed)
            if evidence.version and (why := _restart(evidence, _of_series(scores[-1]), metric=False)):
                return _RESTARTED.format(why)
            return f"{closed.further or 'its score'} is no longer measured, or can no longer be judged"
        if evidence.version and (why := _restart(evidence, _of_series(series))):
            return _RESTARTED.format(why)
        if evidence.level is None or evidence.gap is None:
            is_new = series.points[0].time > closed.since
            return _RESTARTED.format("its workload or device has changed") if is_new else None
        recent = scores_of([point for point in series.points if point.time >= closed.since])
        if not (recent := recent[-_RECOVERY_RUNS:]):
            return _NOT_MEASURED
        if evidence.level - max(recent[-1], median(recent)) < min(_SHARE_LEFT * evidence.gap, _MOST_LEFT):
            return None
        if any(point.time >= closed.since and point.run <= series.accepted_run for point in series.points):
            return "it was accepted"  # in a run that was hidden for a while
        return "it has not recovered, but the twins or earlier runs that it is held against have changed"

    def _of_attempt(self, closed: Finding, shown: int) -> str | None:
        if not (now := self._at(closed, self._live)):
            return self._why_gone(closed)
        newest = [series.points[-1] for series in now if series.points[-1].run > shown]
        if not (good := [point for point in newest if point.status == Status.OK]):
            return "it has given no result since" if newest else _NOT_MEASURED
        if closed.kind == "throttled" and Result(self.cell(good[0].cell)).throttle.kind == "unknown":
            return "the sensors no longer tell"
        return None

    def _of_host(self, closed: Finding, visits: list[Visit], shown: int) -> str | None:
        if any(_replaces(other, closed) for other in self.findings if other.host == closed.host):
            return _REPLACED
        if closed.workload:
            # A bound that is unmet, or has no result, would be a finding while its device is measured.
            return self._why_gone(closed) if closed.device and not self._at(closed, self._live) else None
        seen = next((visit for visit in reversed(visits) if visit.hardware), None)
        if not seen or not seen.hardware or seen.run <= shown:
            return _NOT_MEASURED
        if closed.device and closed.device != "cpu" and not seen.hardware.model(closed.device):
            return "the card is gone"
        then = next((visit.hardware for visit in reversed(visits) if visit.run == shown), None)
        if closed.kind == "changed" and closed.topic != "link" and seen.hardware == then:
            return "it is as it was, but the runs that showed more are no longer in its history"
        return None

    def _why_gone(self, closed: Finding) -> str:
        if any(series in self.retired for series in self._at(closed, self._all)):
            return _RESTARTED.format("its suite now has another label, other parameters or other workloads")
        if self._at(closed, self._all) and closed.device:
            return f"{closed.device} is gone, or is another model"
        return "its runs are no longer in the history that is judged"

    def _accepted(self, closed: Finding, visits: list[Visit]) -> int:
        label = visits[-1].label if visits and closed.kind in ("hardware", "unreachable") else closed.label
        series = self._judged(closed) if closed.kind in ("regression", "outlier") else None
        metric = series.metric.name if series and series.metric else None
        return accepted_run(self.accepted, closed.host, closed.device, label, metric)

    def _expect(self, finding: Finding) -> str | None:
        if finding.kind != "expectation" or not self.inventory:
            return None
        host = self.inventory.hosts.get(self.entries.get(finding.host, ""))
        return host.expect.model_dump_json(exclude_defaults=True) if host else ""

    def _judged(self, finding: Finding) -> Series | None:
        """The series of the finding's metric."""
        for score in self._at(finding, self._live):
            for series in score.further if finding.further else [score]:
                if series in self.levels and series.metric and finding.further in (None, series.metric.name):
                    return series
        return None

    def _at(self, finding: Finding, by_host: dict[str, list[Series]]) -> list[Series]:
        """In any version. A failure before the probe is about every device."""
        case = Case.of(finding.workload or "", "", finding.params or {}, finding.topic == "quick")
        return [
            series
            for series in by_host[finding.host]
            if (series.label, series.case.in_any_version) == (finding.label, case)
            if finding.device in (None, series.device)
        ]

    @cached_property
    def _live(self) -> dict[str, list[Series]]:
        return _by_host(self.fleet)

    @cached_property
    def _all(self) -> dict[str, list[Series]]:
        return _by_host(self.history.series)


def _by_host(fleet: list[Series]) -> dict[str, list[Series]]:
    found = defaultdict(list)
    for series in fleet:
        found[series.host].append(series)
    return found


def _of_series(
    series: Series, run: int = 0, level: float | None = None, gap: float | None = None
) -> Evidence:
    metric = " ".join(map(str, series.metric or ()))
    return Evidence(
        run=run, version=series.case.version, model=series.model, metric=metric, level=level, gap=gap
    )


def _restart(then: Evidence, now: Evidence, metric: bool = True) -> str | None:
    if then.version != now.version:
        return "the workload has a new version"
    if then.model != now.model:
        return "the device is another model"
    return "the metric was redefined" if metric and then.metric != now.metric else None


def _last(visits: list[Visit], test: Callable[[Visit], bool]) -> int:
    return next((visit.run for visit in reversed(visits) if test(visit)), 0)


def _replaces(other: Finding, closed: Finding) -> bool:
    """Whether an open finding of the same host tells of the same fault."""
    if closed.kind == "changed":
        if closed.topic == "link":
            return other.device == closed.device and hardware.is_of_a_link(other)
        return other.kind == "changed" and other.topic.endswith(" gpus") and closed.topic.endswith(" gpus")
    if closed.kind == "hardware":  # a card that is lost has no counters to show
        return other.device in (None, closed.device) and hardware.is_of_a_lost_card(other)
    if other.kind != "expectation" or other.workload != closed.workload:
        return False
    is_same_device = closed.device == other.device or None in (closed.device, other.device)
    return closed.topic == "unmeasured" or bool(closed.workload and is_same_device)
