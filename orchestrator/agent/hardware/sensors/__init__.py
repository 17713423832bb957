"""Telemetry: what the hardware did during a trial. docs/telemetry.md lists the series."""

from .sampler import Recording, Sampler

__all__ = ["Recording", "Sampler"]
