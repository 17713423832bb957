"""Getting the agent running on a host that has only a shell and python3."""

import hashlib
import io
import re
import shlex
import sys
import zipfile
from functools import cache

from .. import paths
from ..agent.home import WORKDIR_VARIABLE
from ..inventory import Host

# Every login shell can say this much. The real script follows on standard input, which also keeps
# the host's `env:` off command lines.
COMMAND = "/bin/sh -s"

_TOO_OLD = 77
_LOADER = f"""
import sys
if sys.version_info < (3, 8): sys.exit({_TOO_OLD})
import json, os
marker, digest = sys.argv[1:]
say = lambda reply: print(marker + json.dumps(reply), flush=True)
os.umask(0o77)
workdir = os.path.abspath(os.path.expanduser(os.environ["{WORKDIR_VARIABLE}"]))
os.environ["{WORKDIR_VARIABLE}"] = workdir
bundle = os.path.join(workdir, "agent", digest)
if not os.path.isdir(bundle):
    import io, shutil, zipfile
    partial = bundle + "." + marker + ".part"
    try:
        os.makedirs(partial)
        say({{"result": "send"}})
        size = int(sys.stdin.buffer.readline())
        zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(size))).extractall(partial)
        os.rename(partial, bundle)
    except OSError as error:
        if not os.path.isdir(bundle):
            sys.exit(say({{"error": "cannot write to %s: %s. Free some space, or choose another `workdir:`"
                % (workdir, error.strerror)}}))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
sys.path.insert(0, bundle)
from orch_agent.server import Server
Server(marker).serve()
"""
_NO_PYTHON = (
    '{"error": "the host has no python3 of version 3.8 or later. Install it (sudo apt install python3), '
    'or name one with `python:`"}'
)


@cache
def bundle() -> tuple[str, bytes]:
    """The agent and the built-in workloads as a zip file, and its digest."""
    archive, digest = io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for folder, name in ((paths.AGENT, "orch_agent"), (paths.WORKLOADS, "workloads")):
            for path in sorted(folder.rglob("*.py")):
                inside, data = f"{name}/{path.relative_to(folder).as_posix()}", path.read_bytes()
                zipped.writestr(inside, data)
                digest.update(f"{inside} {len(data)} ".encode() + data)
    return digest.hexdigest()[:16], archive.getvalue()


def script(host: Host, marker: str) -> bytes:
    """One compound command, so that the shell has read all of it before Python reads on."""
    variables = {**host.env, WORKDIR_VARIABLE: host.workdir}
    pythons = [sys.executable] * host.local + ["python3", *filter(None, [host.python])]
    pythons += [f"python3.{minor}" for minor in range(15, 7, -1)]
    lines = [
        "{",
        *(f"export {name}={_quote_value(name, value)}" for name, value in variables.items()),
        f"for orch_python in {' '.join(map(_quote_path, pythons))}; do",
        '  command -v "$orch_python" >/dev/null || continue',
        f'  "$orch_python" -IS -Xutf8 -c {shlex.quote(_LOADER)} {marker} {bundle()[0]}',
        f"  case $? in {_TOO_OLD}|2|126|127) ;; *) exit ;; esac",  # also too old, or an empty shim
        "done",
        f"echo {shlex.quote(marker + _NO_PYTHON)}; exit",
        "}",
    ]
    return "\n".join([*lines, ""]).encode()


def _quote_value(name: str, value: str) -> str:
    """Literal, except that `PATH: /opt/bin:$PATH` extends the host's own value."""
    return f'"${name}"'.join(map(shlex.quote, re.split(rf"\${name}\b|\$\{{{name}\}}", value)))


def _quote_path(path: str) -> str:
    return '"$HOME"' + shlex.quote(path[1:]) if path.startswith("~/") else shlex.quote(path)
