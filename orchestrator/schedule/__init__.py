"""Unattended runs: timers and crontab entries, the pass that they start, and its alerts."""
