"""Start a command on a host and get its streams: locally, through fabric, or through OpenSSH."""

from .base import Process, Transport
from .connector import Connector

__all__ = ["Connector", "Process", "Transport"]
