"""Imports the agent from the bundle as it was sent, for a host whose disk does not take it.

The bootstrap runs this file's text, so it imports nothing of ours.
"""

from __future__ import annotations

import os
from importlib.machinery import ModuleSpec
from types import ModuleType


class Importer:
    def __init__(self, folders: dict[str, dict[str, str]], root: str) -> None:
        self._root = root
        self._sources = {  # by the path that each file would have had
            os.path.normpath(os.path.join(root, folder, name)): text
            for folder, files in folders.items()
            for name, text in files.items()
        }

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        stem = os.path.join(self._root, *name.split("."))
        for file, is_package in ((os.path.join(stem, "__init__.py"), True), (f"{stem}.py", False)):
            if file in self._sources:
                return ModuleSpec(name, self, origin=file, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        file = module.__file__ = module.__spec__.origin
        exec(compile(self._sources[file], file, "exec", dont_inherit=True), vars(module))
