"""Tells each channel what changed, once. What a channel did not take waits in the store for the next pass."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from ..errors import OrchError
from ..health.finding import Finding
from ..records import Json
from ..store import Store, rows
from ..text import clean, moment
from .locks import locked

_TOPIC = "alerts"


class Message(NamedTuple):
    subject: str
    lines: list[str]


Channel = Callable[[Message], None]  # raises OrchError, whose text holds no secret


class PartlyDelivered(OrchError):
    """Some were told, and the rest never can be: to send it again would only repeat it."""


@dataclass
class _Ledger:
    """What one channel knows, or will once its outbox is delivered."""

    open: dict[str, Json] = field(default_factory=dict)  # by key: {title, since, suite}
    outbox: list[Json] = field(default_factory=list)  # each {time, resolved, text}


def key(finding: Finding) -> str:
    """Stays the same while a fault lasts. Slower than its past and slower than its twins is one fault."""
    kind = "slow" if finding.kind in ("regression", "outlier") else finding.kind
    where = [
        finding.host,
        finding.device,
        finding.label,
        finding.workload,
        sorted((finding.params or {}).items()),
    ]
    # A pass that fails in a new way is news: this time it may have left a rented box alive.
    return rows.dump([kind, *where, finding.message if finding.topic == "pass" else finding.topic])


def untold(store: Store, channels: Iterable[str], findings: list[Finding]) -> list[Finding]:
    ledgers = [_read(store, name) for name in channels]
    return [finding for finding in findings if any(key(finding) not in ledger.open for ledger in ledgers)]


def tell(
    store: Store,
    suite: str,
    channels: dict[str, Channel],
    seen: list[Finding],
    still_open: list[Finding] | None,
) -> list[str]:
    """Sends one message on each channel that has news, and returns why any was not delivered.

    Only what this pass has `seen` can be new, and only what is no longer open anywhere is resolved.
    A pass that did not get as far as checking gives None for `still_open`, and resolves nothing.
    """
    problems = []
    open_keys = None if still_open is None else {key(finding) for finding in [*seen, *still_open]}
    with locked(store.folder / "alerts.lock", wait=True):
        for name, send in channels.items():
            ledger = _read(store, name)
            _update(ledger, suite, seen, open_keys)
            store.set_note(_TOPIC, name, asdict(ledger))
            if not ledger.outbox:
                continue
            try:
                send(_message(suite, ledger))
            except PartlyDelivered as error:
                problems.append(str(error))
            except OrchError as error:
                problems.append(f"The {name} alert is kept for the next pass. {error}")
                continue
            store.set_note(_TOPIC, name, asdict(_Ledger(ledger.open)))
    return problems


def waiting(store: Store, channel: str) -> int:
    return len(_read(store, channel).outbox)


def pass_failure(suite: str, error: str) -> Finding:
    """A pass that cannot run is news too. Only a later pass of the same suite ends it."""
    return Finding(f"suite {suite}", None, None, None, "failed", error, time.time(), topic="pass")


def _read(store: Store, channel: str) -> _Ledger:
    return _Ledger(**store.note(_TOPIC, channel) or {})


def _update(ledger: _Ledger, suite: str, seen: list[Finding], open_keys: set[str] | None) -> None:
    now = time.time()
    for known, told in list(ledger.open.items()):
        if open_keys is not None and known not in open_keys and told["suite"] in (None, suite):
            text = f"{told['title']} (open since {moment(told['since'])})"
            ledger.outbox.append({"time": now, "resolved": True, "text": text})
            del ledger.open[known]
    for finding in [finding for finding in seen if key(finding) not in ledger.open]:
        ledger.outbox.append({"time": now, "resolved": False, "text": str(finding)})
        owner = suite if finding.topic == "pass" else None
        topic = f" ({finding.topic})" if finding.topic and not finding.workload else ""
        told = {"title": f"{finding.subject} {finding.kind}{topic}", "since": finding.since, "suite": owner}
        ledger.open.setdefault(key(finding), told)


def _message(suite: str, ledger: _Ledger) -> Message:
    resolved = sum(event["resolved"] for event in ledger.outbox)
    counts = {"new": len(ledger.outbox) - resolved, "resolved": resolved}
    subject = f"orch {suite}: {', '.join(f'{count} {what}' for what, count in counts.items() if count)}"
    times = {event["time"] for event in ledger.outbox}
    late = len(times) > 1 or time.time() - min(times) > 600
    lines = []
    for event in sorted(ledger.outbox, key=lambda event: (event["time"], event["resolved"])):
        when = f" ({moment(event['time'])})" if late else ""
        lines.append(
            " ".join(clean(f"{'RESOLVED' if event['resolved'] else 'NEW'}{when} {event['text']}").split())
        )
    return Message(" ".join(clean(subject).split()), lines)
