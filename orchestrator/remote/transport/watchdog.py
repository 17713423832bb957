"""Deadlines for calls that have none of their own: when one passes, the call's socket is shut."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Alarm:
    def __init__(self, seconds: float, interrupt: Callable[[], None]) -> None:
        self._seconds = seconds
        self.interrupt = interrupt
        self.expired = False
        self.restart()

    def restart(self) -> None:
        self.deadline = time.monotonic() + self._seconds


class Watchdog:
    """One thread for every connection's alarms. An `interrupt` must not block."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._alarms: set[Alarm] = set()
        self._lock = threading.Lock()
        self._watching = False

    @contextmanager
    def limit(self, seconds: float, interrupt: Callable[[], None]) -> Iterator[Alarm]:
        alarm = Alarm(seconds, interrupt)
        with self._lock:
            self._alarms.add(alarm)
            if not self._watching:
                threading.Thread(target=self._watch, name="ssh-watchdog", daemon=True).start()
                self._watching = True
        try:
            yield alarm
        finally:
            with self._lock:
                self._alarms.discard(alarm)

    def stop(self) -> None:
        """Expire every alarm, present and future."""
        self.stopped.set()

    def _watch(self) -> None:
        while True:
            time.sleep(0.1)
            now = time.monotonic()
            with self._lock:
                if not self._alarms:
                    self._watching = False
                    return
                due = {alarm for alarm in self._alarms if alarm.deadline <= now or self.stopped.is_set()}
                self._alarms -= due
            for alarm in due:
                alarm.expired = True
                alarm.interrupt()
