"""One module per provider, named as in the inventory, and what they share."""
