"""From `defaults`, `hosts`, `overrides` and `groups` to one record per machine."""

import os
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..errors import BadInput
from . import patterns
from .document import Text, defined_twice
from .fields import Name, Pattern
from .mistakes import Mistakes, line_of
from .schema import Host

Block = dict[Text, Any]

NAME: TypeAdapter[str] = TypeAdapter(Name)
_PATTERN: TypeAdapter[str] = TypeAdapter(Pattern)


def read_hosts(
    defaults: Block, entries: Block, overrides: Block, folder: Path, mistakes: Mistakes
) -> dict[str, Host]:
    mistakes.unknown_keys(defaults, [key for key in Host.spellings() if key != "name"], "defaults")
    blocks = _expand(defaults, entries, mistakes)
    hosts = _build(blocks, folder, mistakes)
    mistakes.stop_if_any()  # or a pattern would be blamed for missing a broken host
    tags = {name: host.tags for name, host in hosts.items()}
    changed: set[str] = set()
    for pattern, given in overrides.items():
        override = mistakes.mapping(given, pattern.line, f"overrides.{pattern}")
        for name in _select(pattern, tags, pattern.line, "overrides", mistakes):
            entry, block = blocks[name]
            blocks[name] = entry, _merge(block, override)
            changed.add(name)
    hosts |= _build({name: blocks[name] for name in blocks if name in changed}, folder, mistakes)
    mistakes.stop_if_any()
    return hosts


def read_groups(entries: Block, hosts: dict[str, Host], mistakes: Mistakes) -> dict[str, list[str]]:
    tags = {name: host.tags for name, host in hosts.items()}
    groups = {}
    for name, given in entries.items():
        place = f"groups.{name}"
        mistakes.convert(NAME, name, name.line, "groups")
        if name in hosts:
            mistakes.add(name.line, f"{name!r} is also the name of a host. Rename the group.", "groups")
        if pattern := mistakes.convert(_PATTERN, given, name.line, place):
            groups[str(name)] = _select(pattern, tags, name.line, place, mistakes)
    return groups


def _select(pattern: str, tags: dict[str, list[str]], line: int, place: str, mistakes: Mistakes) -> list[str]:
    try:
        return patterns.select(str(pattern), tags)
    except BadInput as error:
        mistakes.add(line, str(error), place)
        return []


def _expand(defaults: Block, entries: Block, mistakes: Mistakes) -> dict[str, tuple[Text, Block]]:
    """Each host's name, with the key under `hosts` that it came from and its settings."""
    blocks: dict[str, tuple[Text, Block]] = {}
    for entry, given in entries.items():
        block = _merge(defaults, mistakes.mapping(given, entry.line, f"hosts.{entry}"))
        try:
            names = patterns.expand(str(entry))
        except BadInput as error:
            mistakes.add(entry.line, str(error), "hosts")
            continue
        if len(blocks) + len(names) > patterns.MAX_HOSTS:
            mistakes.add(entry.line, f"more than {patterns.MAX_HOSTS:,} hosts, the limit.", "hosts")
            break
        for name in names:
            if name in blocks:
                twice = defined_twice(name, blocks[name][0].line, entry.line)
                mistakes.add(entry.line, f"{twice} To change one host of a range, use `overrides`.", "hosts")
                break
            blocks[name] = entry, block
    return blocks


def _build(blocks: dict[str, tuple[Text, Block]], folder: Path, mistakes: Mistakes) -> dict[str, Host]:
    hosts = {}
    broken: set[str] = set()  # the rest of a range would only repeat the mistake
    for name, (entry, block) in blocks.items():
        if entry in broken:
            continue
        place = f"hosts.{name}"
        host = mistakes.build(Host, _fill(block, name), entry.line, place, name=name)
        if host is None:
            broken.add(entry)
            continue
        if host.local and host.address not in (name, "localhost", "127.0.0.1") and "address" in block:
            # Else this machine's results would be filed under the other's name.
            cause = "a local host is this machine and has no `address`. Remove one, or set `address: null`."
            mistakes.add(line_of(block, ["local"], entry.line), cause, place)
        _resolve_paths(host, folder)
        hosts[name] = host
    return hosts


def _resolve_paths(host: Host, folder: Path) -> None:
    """Make the host's paths on the controller start at the inventory's folder."""
    if host.identity_file:
        host.identity_file = str(folder / os.path.expanduser(host.identity_file))
    if host.wheels and "://" not in host.wheels:
        host.wheels = str(folder / os.path.expanduser(host.wheels))
    for key in ("workdir", "python", "hpl") if host.local else ():
        path = getattr(host, key)
        # A program's bare name is looked up in PATH; ~ and $ are the agent's to expand.
        if path and not path.startswith(("~", "$")) and (key == "workdir" or "/" in path):
            setattr(host, key, str(folder / path))


def _merge(base: Block, over: Block) -> Block:
    """Merge mappings key by key, and replace anything else. Keys come from `over`, for their lines."""
    merged = {key: value for key, value in base.items() if key not in over}
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both else value
    return merged


def _fill(node: Any, name: str) -> Any:
    """Put the host's name wherever a value says {name}."""
    if isinstance(node, dict):
        return {key: _fill(value, name) for key, value in node.items()}
    if isinstance(node, list):
        return [_fill(item, name) for item in node]
    if isinstance(node, Text) and "{name}" in node:
        return Text.at(node.line, node.replace("{name}", name), node.quoted)
    return node
