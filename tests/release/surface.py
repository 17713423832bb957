"""Prints, as JSON, the commands and the Python names of whichever `orchestrator` is on the path."""

import inspect
import json
from enum import Enum
from typing import Literal, get_args, get_origin

import typer

import orch_harness
import orchestrator
from orchestrator.cli import app

CLICK_TYPES = {"text": "str", "integer": "int", "boolean": "bool", "file": "path", "directory": "path"}


def type_and_choices(param):
    if hasattr(param, "type"):  # a typer that is built on click's types
        name = param.type.name.removesuffix(" range")
        return CLICK_TYPES.get(name, name), list(getattr(param.type, "choices", []))
    kind = param.type_descriptor.annotation
    if get_origin(kind) is list:
        (kind,) = get_args(kind)
    if get_origin(kind) is Literal:
        return "choice", list(get_args(kind))
    if issubclass(kind, Enum):
        return "choice", [member.value for member in kind]
    return kind.__name__.lower(), []


def parameter(param):
    kind, choices = type_and_choices(param)
    limits = getattr(param, "type", param)
    variables = [param.envvar] if isinstance(param.envvar, str) else param.envvar
    return {
        "names": [*param.opts, *param.secondary_opts] if param.param_type_name == "option" else [],
        "variables": list(variables or []),
        "type": kind,
        "flag": getattr(param, "is_flag", False),
        "multiple": bool(param.multiple or param.nargs != 1),
        "required": param.required,
        "choices": choices,
        "min": getattr(limits, "min", None),
        "max": getattr(limits, "max", None),
        "default": None if param.required else param.default,
    }


def commands(command, name):
    context = command.context_class(command)
    params = [parameter(param) for param in command.get_params(context) if param.name != "help"]
    is_group = hasattr(command, "list_commands")
    own = {
        "runs_alone": not is_group or command.invoke_without_command,
        "arguments": [param for param in params if not param["names"]],
        "options": [param for param in params if param["names"]],
    }
    found = {name: own}
    for word in command.list_commands(context) if is_group else []:
        found |= commands(command.get_command(context, word), f"{name} {word}")
    return found


def signatures(module):
    return {
        f"{module.__name__}.{name}": [
            {
                "name": p.name,
                "kind": p.kind.name,
                "default": None if p.default is p.empty else repr(p.default),
            }
            for p in inspect.signature(getattr(module, name)).parameters.values()
        ]
        for name in module.__all__
        if callable(getattr(module, name))
    }


if __name__ == "__main__":
    surface = {
        "commands": commands(typer.main.get_command(app), "orch"),
        "python": signatures(orchestrator) | signatures(orch_harness),
    }
    print(json.dumps(surface, default=str))
