class AgentError(Exception):
    """A fault of the host. The message, cause then next step, is shown to the user as it is."""
