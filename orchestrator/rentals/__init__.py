"""Rented boxes: the providers, the ledger and each box's life cycle."""
