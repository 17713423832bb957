"""The fan-out: each host's life cycle, following journals, and progress."""
