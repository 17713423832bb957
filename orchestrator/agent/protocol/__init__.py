"""The one definition of all that passes between the agent, the controller and the store.

Field names are the JSON keys of store format 1, so none may be renamed. A new field needs a default.
"""
