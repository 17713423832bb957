"""Judgements of what is stored. Pure functions: no I/O."""
