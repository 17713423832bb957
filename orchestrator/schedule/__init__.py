"""Unattended runs: timers and crontab entries, the pass that they start, and its alerts."""

from .cron import Cron
from .systemd import Systemd

SCHEDULERS = {scheduler.name: scheduler for scheduler in (Systemd(), Cron())}  # the preferred one first
