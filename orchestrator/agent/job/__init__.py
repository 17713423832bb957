"""A job on one host: its folder, its journal, and the processes of its trials."""
