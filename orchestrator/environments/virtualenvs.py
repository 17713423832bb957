"""Planning and building a virtualenv on a host, for a runtime without images."""

from dataclasses import replace

from ..agent.protocol.environment import Installed
from ..agent.protocol.install import Python, short_hash
from ..errors import HostError
from ..inventory import Host
from ..remote.client import Agent
from ..text import file_size
from . import flavours
from .environment import Environment, Route
from .leases import Delivery
from .recipe import Recipe, torch_problem
from .wheelhouse import Wheelhouse


def plan(
    agent: Agent, host: Host, runtime: str, recipe: Recipe, wheelhouse: Wheelhouse, torch_optional: bool
) -> Environment:
    python = agent.choose_python(flavours.table().pythons)
    problem = torch_problem(python)
    if problem and not torch_optional:
        raise HostError(
            f"{problem}. Put a newer python3.N on the host's PATH, install Docker or Podman there, "
            f"or {flavours.OWN_BUILD}"
        )
    recipe = Recipe.without_torch() if problem else replace(recipe, system_packages=())
    size = file_size(recipe.download_bytes)
    if agent.find_venv(_name(recipe, python)):
        route, how = Route.PRESENT, "already there, 0 bytes to send"
    elif wheelhouse.host_fetches(agent, host, python.executable):
        route, how = Route.BUILD, f"build on the host, whose pip fetches about {size}, 0 bytes to send"
    else:
        route, how = Route.SHIP, f"ship wheels, about {size} to send"
    summary = f"{runtime}, flavour {recipe.flavour}, a virtualenv of Python {python.version}: {how}"
    summary += f" ({problem})" if problem else ""
    return Environment(runtime, recipe, python.executable, route=route, summary=summary)


def deliver(to: Delivery, environment: Environment, wheelhouse: Wheelhouse) -> Installed:
    agent, recipe, base = to.agent, environment.recipe, environment.python
    assert recipe and base
    python = agent.describe_python(base)
    name = _name(recipe, python)
    if found := agent.find_venv(name):
        return found
    layers, sent = wheelhouse.bring(to, recipe.wheels_for(python), base)
    wheels = [wheel for layer in layers for wheel in layer]
    with to.working(f"building the virtualenv {name}"):
        return agent.create_venv(name, python, wheels, list(recipe.imports)).replace(bytes_sent=sent)


def _name(recipe: Recipe, python: Python) -> str:
    request = recipe.wheels_for(python)
    contents = request.platform, request.layers, request.requirements
    return f"{recipe.flavour}-{short_hash(python.executable, *contents)}"
