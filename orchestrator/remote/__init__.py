"""Reaching a host: transports, starting the agent there, and calling it."""
