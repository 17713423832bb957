"""Runs on the hosts: standard library only, Python 3.8 or later, shipped as `orch_agent`."""
