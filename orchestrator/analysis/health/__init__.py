"""The rules that find a sick machine. orchestrator/fleet.py feeds them from the store."""
