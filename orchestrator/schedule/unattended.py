"""What a scheduled pass lacks that a terminal has: exported variables, and an ssh-agent."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dotenv import dotenv_values

from ..errors import BadInput, Unreachable
from ..files import read_secrets
from ..inventory import Host, Inventory
from ..inventory.providers import PROVIDERS
from ..remote.transport.settings import Resolver, run_tool
from ..text import listing
from . import channels


def read_env_file(path: Path | None) -> dict[str, str]:
    if path is None:
        return {}
    try:
        values = dotenv_values(stream=io.StringIO(read_secrets(path)), interpolate=False)
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else f"it is not UTF-8 ({error})"
        raise BadInput(
            f"Cannot read --env-file {path}: {reason}. It holds a NAME=value on each line."
        ) from None
    if any("\0" in f"{name}{value}" for name, value in values.items()):
        raise BadInput(f"--env-file {path} has NUL bytes, which no variable can hold. Remove them.")
    return {name: value for name, value in values.items() if value}


def warnings(inventory: Inventory, suite: str, env_file: Path | None, ssh_config: Path | None) -> list[str]:
    given = read_env_file(env_file)
    hosts = inventory.select_hosts(inventory.suites[suite].hosts)
    found = []
    if not channels.configured(inventory.alerts):
        found.append("The inventory has no `alerts`, so nobody will be told. Add a webhook or an email.")
    needed = channels.variables(inventory.alerts)
    keys = {key for host in hosts if host.rent for key in PROVIDERS[host.rent.provider]}
    needed += sorted(keys.intersection(os.environ))
    if missing := [name for name in needed if name not in given]:
        advice = (
            f"Add them to {env_file}" if env_file else "Put NAME=value lines in a file, and give --env-file"
        )
        found.append(f"A scheduled pass does not see your shell's variables: {', '.join(missing)}. {advice}.")
    if env_file and env_file.stat().st_mode & 0o077:
        found.append(f"Other users can read or change {env_file}. Run `chmod 600` on it.")
    if "SSH_AUTH_SOCK" not in given and (locked := _need_an_agent(hosts, ssh_config)):
        listed = listing(locked, 5)
        found.append(
            f"A scheduled pass has no ssh-agent, and there is no key without a passphrase for {listed}. "
            "Give them such a key as `identity_file`, or put a lasting SSH_AUTH_SOCK in the --env-file."
        )
    return found


def _need_an_agent(hosts: list[Host], ssh_config: Path | None) -> list[str]:
    remote = [host for host in hosts if not host.local and not host.rent]
    with ThreadPoolExecutor(8) as pool:
        keys = list(pool.map(partial(_key_files, Resolver(ssh_config)), remote))
    usable = set(filter(_opens_unattended, set().union(*keys)))
    return [host.name for host, own in zip(remote, keys, strict=True) if own and not usable & own]


def _key_files(resolver: Resolver, host: Host) -> set[str]:
    """The key files that ssh would try for a host. Empty if that cannot be known."""
    try:
        settings = resolver.host(host, {})
    except Unreachable:
        return set()
    files = set(map(os.path.expanduser, settings.values("identityfile")))
    own_agent = settings.get("identityagent").startswith(("/", "~"))
    return set() if own_agent or any("%" in file for file in files) else files


def _opens_unattended(key: str) -> bool:
    """Whether a key needs neither a passphrase nor, as a security key (sk-) does, a touch."""
    public = run_tool("ssh-keygen", "-y", "-P", "", "-f", key).stdout if os.path.isfile(key) else b""
    return bool(public) and not public.startswith(b"sk-")
