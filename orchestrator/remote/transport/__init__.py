"""Starts a command on a host and gives its streams: locally, through fabric, or through OpenSSH."""

from .base import Process, Transport
from .connector import Connector, raise_file_limit

__all__ = ["Connector", "Process", "Transport", "raise_file_limit"]
