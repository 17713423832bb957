"""Takes secrets, and on request identities, out of all text that goes into the page."""

import getpass
import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..agent.protocol.probe import Probe
from ..analysis import nodes
from ..inventory import Inventory
from ..records import Cell, RentedBox
from ..redact import HIDDEN, NOT_TEXT, Secrets, is_secret_detail
from ..text import clean

IDENTIFYING_NAME = re.compile(
    r"(?:^|[-_ ])(?:(?P<user>user(?:_?name)?|login|e?mail)|(?P<address>host(?:_?name)?|fqdn|address)"
    r"|(?P<serial>serial(?:_?(?:number|no))?|machine_id))$",
    re.I,
)
TOP_LEVEL = "com|org|net|edu|gov|io|ai|cloud|dev|local|lan|internal|corp|home|test|example|arpa"
COUNTRY = "uk|de|fr|jp|cn|ca|au|ch|nl|se|no|fi|dk|it|es|eu|us|in|kr|br|ru|at|be|cz|nz|sg|tw|il"
IDENTIFYING = re.compile(
    r"(?P<serial>(?:(?:GPU|MIG)-)?\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b[0-9a-f]{2}(?::[0-9a-f]{2}){5}\b(?!:))"
    r"|(?P<ip>(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)|(?<![\w:])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?!\w))"
    r"|(?P<user>(?:(?<=/home/)|(?<=/Users/))[\w.-]+|(?<![\w.+-])[\w.+-]{1,64}(?=@(?!sha256)[\w\[]))"
    rf"|(?P<address>(?<![\w.-])(?:[a-z0-9-]{{1,63}}\.){{1,8}}(?:{TOP_LEVEL}|{COUNTRY})(?![\w-]|\.\w))",
    re.I,
)


class Scrubber:
    """Hides secrets always. With `anonymize`, gives addresses, users and serials numbered stand-ins."""

    def __init__(self, cells: list[Cell], inventory: Inventory | None, anonymize: bool) -> None:
        self._secrets = inventory.secrets() if inventory else Secrets.for_sharing()
        self._anonymize = anonymize
        self._known = dict(_identities(cells, inventory)) if anonymize else {}
        self._stand_ins: dict[str, str] = {}
        self._seen: dict[str, str] = {}

    def text(self, text: str) -> str:
        if text not in self._seen:
            scrubbed = self._seen[text] = self._scrub(text)
            self._seen.setdefault(scrubbed, scrubbed)
        return self._seen[text]

    def detail(self, name: str, value: object, text: str) -> str:
        """The `text` to show for one of a workload's details, whose name may tell what it is."""
        if is_secret_detail(name, value):
            return HIDDEN
        if not re.search(r"[^\W\d]", text) and len(text) < 8:  # such as seconds_per_user
            return self.text(text)
        found = IDENTIFYING_NAME.search(name) if self._anonymize else None
        return self._stand_in(str(found.lastgroup), text) if found else self.text(text)

    def data(self, value: Any) -> Any:
        """A JSON value with its strings scrubbed. Keys are ours, and stay."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, list) and not NOT_TEXT.issuperset(map(type, value)):
            return [self.data(item) for item in value]
        return value

    def _scrub(self, text: str) -> str:
        text = self._secrets.text(clean(text))
        if not self._anonymize:
            return text
        text = IDENTIFYING.sub(self._replace_pattern, text)
        return re.sub(r"[\w-]+(?:\.[\w-]+)*", self._replace_known, text)

    def _replace_pattern(self, found: re.Match[str]) -> str:
        kind = str(found.lastgroup)
        if kind == "ip":
            try:
                ipaddress.ip_address(found[0])
            except ValueError:  # a time of day, or a version
                return found[0]
        return self._stand_in("address" if kind == "ip" else kind, found[0])

    def _replace_known(self, found: re.Match[str]) -> str:
        word = found[0]
        if word in self._known:
            return self._stand_in(self._known[word], word)
        # Also as a part of a longer word, as in alice-laptop or node7.log.
        return re.sub(r"[^._-]+", self._replace_part, ".".join(map(self._whole, word.split("."))))

    def _replace_part(self, found: re.Match[str]) -> str:
        return self._whole(found[0]) if self._known.get(found[0]) == "user" else found[0]

    def _whole(self, word: str) -> str:
        return self._stand_in(self._known[word], word) if word in self._known else word

    def _stand_in(self, kind: str, word: str) -> str:
        """The word's stand-in. They are numbered, so that two hosts never come to look like one."""
        return self._stand_ins.setdefault(word, f"{kind}{len(self._stand_ins) + 1}")


def _identities(cells: list[Cell], inventory: Inventory | None) -> Iterator[tuple[str, str]]:
    """Words that identify someone, each with its kind. The names that the user gave to hosts stay."""
    machines = {id(cell.machine): cell.machine for cell in cells}.values()
    found: list[tuple[object, str]] = [(name, "address") for cell in cells for name in nodes.names(cell)]
    with suppress(KeyError, OSError):
        found.append((getpass.getuser(), "user"))
    for host in inventory.hosts.values() if inventory else []:
        found += [(host.user, "user"), (host.address, "address")]
        for user, address in re.findall(r"(?:([^,@\s]+)@)?([^,@:\s]+)(?::\d+)?", host.jump or ""):
            found += [(user, "user"), (address, "address")]
    for machine in machines:
        probe, rental = machine.probe or Probe(), machine.rental or RentedBox()
        found += [(machine.user, "user"), (machine.address, "address"), (probe.hostname, "address")]
        found.append(((probe.hostname or "").partition(".")[0], "address"))  # as `hostname -s` has it
        serials = [probe.machine_id, rental.instance, rental.machine_id]
        serials += [uuid for gpu in probe.gpus for uuid in (gpu.uuid, gpu.parent_uuid)]
        found += [(serial, "serial") for serial in serials if len(str(serial)) >= 4]
    names = {machine.name for machine in machines} | set(inventory.hosts if inventory else ())
    yield from ((str(word), kind) for word, kind in found if word and (kind == "user" or word not in names))
