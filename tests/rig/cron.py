"""Debian's cron in a mount namespace with an empty spool, so that the machine's crontabs are not touched."""

import os
import shlex
import subprocess
import time

from . import needs, wait

# The pid files go too: cron refuses to run beside another, and would start @reboot jobs.
_PRIVATE = """
set -e
mount --bind "$1/spool" /var/spool/cron/crontabs
mount --bind "$1/empty" /etc/cron.d
if [ -e /etc/crontab ]; then mount --bind "$1/no-jobs" /etc/crontab; fi
if [ -d /run/lock ]; then mount --bind /run/lock "$1/run/lock"; fi
mount --rbind "$1/run" /run
touch "$1/ready"
read -r TZ
export TZ
exec "$2" -f
"""


class Cron:
    """`bin` holds a `crontab` that enters the namespace; put it first in PATH."""

    def __init__(self, folder):
        needs.root()
        self._folder, self.bin = folder, folder / "bin"
        self._programs = {name: needs.program(name) for name in ("cron", "crontab", "unshare", "nsenter")}

    def __enter__(self):
        for name in ("spool", "empty", "bin", "run/lock"):
            (self._folder / name).mkdir(parents=True)
        (self._folder / "no-jobs").touch(0o644)
        spool = os.stat("/var/spool/cron/crontabs")
        os.chown(self._folder / "spool", spool.st_uid, spool.st_gid)
        os.chmod(self._folder / "spool", spool.st_mode)
        unshare = [self._programs["unshare"], "--mount", "--propagation", "private"]
        self._daemon = subprocess.Popen(
            [*unshare, "sh", "-c", _PRIVATE, "sh", self._folder, self._programs["cron"]],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            stdin=subprocess.PIPE,
        )
        wait.until(lambda: (self._folder / "ready").exists() or self._daemon.poll() is not None)
        assert self._daemon.poll() is None, "no namespace for cron"
        enter = [
            self._programs["nsenter"],
            f"--mount=/proc/{self._daemon.pid}/ns/mnt",
            self._programs["crontab"],
        ]
        (self.bin / "crontab").write_text(f'#!/bin/sh\nexec {shlex.join(enter)} "$@"\n')
        (self.bin / "crontab").chmod(0o755)
        return self

    def start(self):
        """Starts the daemon, in a time zone whose next minute begins in 3 s."""
        self._daemon.stdin.write(f"ZONE0:00:{int(time.time() + 3) % 60:02d}\n".encode())
        self._daemon.stdin.flush()

    def __exit__(self, *error):
        self._daemon.terminate()
        self._daemon.communicate()

    def read(self):
        return subprocess.run([self.bin / "crontab", "-l"], capture_output=True).stdout

    def write(self, text):
        subprocess.run([self.bin / "crontab", "-"], input=text, check=True)
