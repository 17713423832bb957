"""Telemetry: what the hardware did during a trial. The probe imports some of these modules too."""
