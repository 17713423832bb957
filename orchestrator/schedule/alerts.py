"""Tells each channel what changed, once. What a channel did not take waits in the store for the next pass."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ..errors import OrchError
from ..health import Assessment, Finding, drained, folding
from ..health.endings import Evidence
from ..health.finding import MANY_HOSTS
from ..store import Store, rows
from ..store.database import StoreError
from ..store.debts import Debt
from ..text import listing, moment, one_line
from .locks import locked

_TOPIC = "alerts"
_WORDS = ("new", "worse", "resolved", "closed")
_GIVEN_UP = "it was given up with `orch cancel --forget`"


class Message(NamedTuple):
    subject: str
    lines: list[str]


# Returns a caveat if the receiver has not yet acted. Raises OrchError, whose text holds no secret.
Channel = Callable[[Message], str | None]


class PartlyDelivered(OrchError):
    """A message reached some recipients, and the others refuse it for good, so it is not sent again."""


class _Told(BaseModel):
    """An open finding that a channel knows of. Older releases wrote only the fields without a default."""

    title: str
    since: float
    suite: str | None  # the only suite whose pass can resolve it; None for any
    further: str | None = None  # its metric, unless that is the score
    size: float | None = None  # of the fault, when it was last told
    gist: str = ""  # that size in words
    evidence: Evidence | None = None
    given_up: bool = False  # so its end is no recovery, and the same fault is news again


class _Event(BaseModel):
    time: float
    resolved: bool
    text: str
    other: Literal["worse", "closed"] | None = None  # if it is neither new nor resolved

    @property
    def word(self) -> str:
        return self.other or ("resolved" if self.resolved else "new")


class _ChannelState(BaseModel):
    """What one channel knows, or will once its outbox is delivered. It is kept in the store."""

    open: dict[str, _Told] = {}  # by key
    outbox: list[_Event] = []


def key(finding: Finding) -> str:
    """A finding's identity, which lasts as long as its fault. A regression and an outlier are one fault."""
    kind = "slow" if finding.kind in ("regression", "outlier") else finding.kind
    where = [
        finding.host,
        finding.device,
        finding.label,
        finding.workload,
        sorted((finding.params or {}).items()),
    ]
    # A pass that fails in a new way is news: this time it may have left a rented box alive.
    topic = finding.message if finding.topic == "pass" else finding.topic
    return rows.dump([kind, *where, topic, *([finding.further] if finding.further else [])])


def untold(store: Store, channels: Iterable[str], findings: list[Finding]) -> list[Finding]:
    """Those that a channel does not know of, or that have got worse since it was told."""
    faults, states = _by_key(findings), [_read(store, name) for name in channels]
    return [
        finding
        for known, own in faults.items()
        if any(known not in state.open or _is_worse(own, state.open[known]) for state in states)
        for finding in own
    ]


def tell(
    store: Store, suite: str, channels: dict[str, Channel], seen: list[Finding], fleet: Assessment | None
) -> list[str]:
    """Sends one message on each channel that has news, and returns why any was not delivered.

    Only what this pass has `seen` can be new or worse, and only what is no longer open in the `fleet` ends.
    A pass that did not get as far as checking gives None for that, and ends nothing.
    """
    problems = []
    with telling_of_a_failed_store(suite, channels), locked(store.folder / "alerts.lock", wait=True):
        for name, send in channels.items():
            with store.transaction():  # `rename_host` writes without the lock
                state = _read(store, name)
                _update(state, suite, seen, fleet)
                store.set_note(_TOPIC, name, state.model_dump())
            if not state.outbox:
                continue
            try:
                send(_message(suite, state))
            except PartlyDelivered as error:
                problems.append(str(error))
            except OrchError as error:
                problems.append(f"The {name} alert is kept for the next pass. {error}")
                continue
            with store.transaction():
                store.set_note(_TOPIC, name, _ChannelState(open=_read(store, name).open).model_dump())
    return problems


@contextmanager
def telling_of_a_failed_store(suite: str, channels: dict[str, Channel]) -> Iterator[None]:
    """Nothing can be remembered without the store, so every pass tells this, and none resolves it."""
    try:
        yield
    except StoreError as error:
        line = one_line(f"FAILED suite {suite}: {error} Until that is mended, findings may go untold.")
        for send in channels.values():
            with suppress(OrchError, OSError):  # the store's error is the one to end with
                send(Message(one_line(f"orch {suite}: the store cannot be written"), [line]))
        raise


def waiting(store: Store, channel: str) -> int:
    return len(_read(store, channel).outbox)


def rename_host(store: Store, old: str, new: str) -> None:
    """What each channel knows of a host follows it, so that no finding is closed or told again."""
    with store.transaction():
        for channel, state in store.notes(_TOPIC, _ChannelState.model_validate).items():
            for known in list(state.open):
                kind, host, *rest = json.loads(known)
                if host == old:
                    told = state.open.pop(known)
                    told.title = new + told.title.removeprefix(old)
                    state.open.setdefault(rows.dump([kind, new, *rest]), told)
            store.set_note(_TOPIC, channel, state.model_dump())


def give_up(store: Store, unpaid: Iterable[Debt]) -> None:
    """Notes that the user has dealt with these, which each channel hears with the next pass."""
    keys = {
        key(Finding(debt.host, None, None, None, "failed", "", debt.since, topic=drained.topic(debt)))
        for debt in unpaid
    }
    with store.transaction():
        for channel, state in store.notes(_TOPIC, _ChannelState.model_validate).items():
            for known in keys & state.open.keys():
                state.open[known].given_up = True
            store.set_note(_TOPIC, channel, state.model_dump())


def pass_failure(suite: str, error: str, topic: str = "pass") -> Finding:
    """The finding for a pass that could not run. Only a later pass of the same suite resolves it."""
    return Finding(f"suite {suite}", None, None, None, "failed", error, time.time(), topic=topic)


def _read(store: Store, channel: str) -> _ChannelState:
    return store.notes(_TOPIC, _ChannelState.model_validate).get(channel) or _ChannelState()


def _by_key(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    found = defaultdict(list)
    for finding in findings:
        found[key(finding)].append(finding)
    return found


def _worst(fault: list[Finding]) -> Finding:
    return max(fault, key=lambda finding: finding.severity.size if finding.severity else 0)


def _is_worse(fault: list[Finding], told: _Told) -> bool:
    severity = _worst(fault).severity
    return bool(severity and told.size is not None and severity.is_clearly_worse_than(told.size))


def _ripe(new: list[Finding]) -> list[Finding]:
    """Those that are confirmed, and with them those that have the same recorded cause.

    Many hosts that fell just when one thing changed on all of them confirm each other.
    """
    sure, fallen = set(), defaultdict(set)
    for each in new:
        for cause in (cause for cause in each.causes if cause.text):
            if each.kind == "regression":
                fallen[cause.key].add(each.host)
            if each.confirmed or len(fallen[cause.key]) >= MANY_HOSTS:
                sure.add(cause.key)
    keys = {key(each) for each in new if each.confirmed or any(cause.key in sure for cause in each.causes)}
    return [replace(each, confirmed=True) for each in new if key(each) in keys]


def _update(state: _ChannelState, suite: str, seen: list[Finding], fleet: Assessment | None) -> None:
    now, faults = time.time(), _by_key(seen)
    state.open = {k: told for k, told in state.open.items() if not (told.given_up and k in faults)}
    still_open = _by_key(fleet.findings if fleet else []) | faults
    if fleet:
        # An outlier outlives an edit, but its end must not then pass for that of the old regression.
        gone = [
            k
            for k, told in state.open.items()
            if told.suite in (None, suite)
            if k not in still_open or fleet.has_restarted(_worst(still_open[k]), told.evidence, told.since)
        ]
        for text, is_well in _end(state, gone, fleet):
            state.outbox.append(
                _Event(time=now, resolved=True, text=text, other=None if is_well else "closed")
            )
        for known, told in state.open.items():
            if told.size is None and known in still_open:  # an older release told it
                told.size = fleet.size_then(_worst(still_open[known]), told.since)
    new = _by_key(_ripe([finding for finding in seen if key(finding) not in state.open]))
    worse = {k: own for k, own in faults.items() if k in state.open and _is_worse(own, state.open[k])}
    for group in folding.folded(finding for own in new.values() for finding in own):
        state.outbox.append(_Event(time=now, resolved=False, text=str(group)))
    for group in folding.folded(finding for finding in seen if key(finding) in worse):
        before = state.open[key(group.findings[0])].gist if len(group.findings) == 1 else ""
        text = f"{group} When last told: {before}." if before else str(group)
        state.outbox.append(_Event(time=now, resolved=False, text=text, other="worse"))
    for known, (first, *_) in new.items():
        topic = f" ({first.topic})" if first.topic and not first.workload else ""
        owner = suite if first.host == f"suite {suite}" else None
        title = f"{first.subject} {first.kind}{topic}"
        state.open[known] = _Told(title=title, since=first.since, suite=owner, further=first.further)
    for known in state.open.keys() & still_open.keys():
        told, worst = state.open[known], _worst(still_open[known])
        if worst.severity and (told.size is None or known in worse):
            told.size, told.gist = worst.severity.size, worst.gist if worst.metrics else ""
        if fleet:
            told.evidence = fleet.evidence(worst).after(told.evidence)


def _end(state: _ChannelState, keys: list[str], fleet: Assessment) -> Iterator[tuple[str, bool]]:
    """Closes these findings, and gives their lines, each with whether it is measured and well."""
    of_metrics = {told.title for told in state.open.values() if told.further}
    cells: dict[tuple[str, str | None], list[tuple[Finding, _Told]]] = defaultdict(list)
    for known in keys:
        told = state.open.pop(known)
        closed = _finding(known, told)
        is_of_the_pass = told.suite or (closed.kind == "failed" and not closed.workload)  # as a rented box is
        why = None if is_of_the_pass else fleet.ending(closed, told.evidence)
        why = _GIVEN_UP if told.given_up else why
        cells[told.title if told.title in of_metrics else known, why].append((closed, told))
    alike: dict[tuple[str | None, str, str | None, str], list[Finding]] = defaultdict(list)
    for (_, why), own in cells.items():  # the metrics of a cell share a line, which names them
        first, title = own[0][0], own[0][1].title
        if title in of_metrics:
            title += f" in {listing(told.further or 'the score' for _, told in own)}"
        whole = replace(first, message=title, since=min(closed.since for closed, _ in own))
        alike[why, first.kind, first.label, "" if first.workload else first.topic].append(whole)
    for (why, kind, _, topic), found in alike.items():
        for part in folding.parts(found):
            title = part[0].message
            if len(part) > 1:
                title = (
                    f"{folding.subject(part)} {kind}{f' ({topic})' if topic else ''}, {folding.extent(part)}"
                )
            line = f"{title} (open since {moment(min(closed.since for closed in part))})"
            yield (f"{line}: {why}.", False) if why else (line, True)


def _finding(known: str, told: _Told) -> Finding:
    """As much of a finding as its key and title hold."""
    kind, host, device, label, workload, params, topic, *_ = json.loads(known)
    if kind == "slow":
        kind = told.title.rpartition(" ")[2]
    return Finding(
        host, device, workload, dict(params), kind, "", told.since, label, topic, further=told.further
    )


def _message(suite: str, state: _ChannelState) -> Message:
    counts = Counter(event.word for event in state.outbox)
    subject = f"orch {suite}: {', '.join(f'{counts[word]} {word}' for word in _WORDS if counts[word])}"
    times = {event.time for event in state.outbox}
    late = len(times) > 1 or time.time() - min(times) > 600
    lines = []
    for event in sorted(state.outbox, key=lambda event: (event.time, _WORDS.index(event.word))):
        when = f" ({moment(event.time)})" if late else ""
        lines.append(one_line(f"{event.word.upper()}{when} {event.text}"))
    return Message(one_line(subject), lines)
