"""Lets a package export names whose modules load only when a name is first used."""

import importlib
from collections.abc import Callable, Mapping, Sequence


def lazy_exports(
    package: str, modules: Mapping[str, Sequence[str]], check: Callable[[], None] = lambda: None
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Returns the package's `__getattr__` and `__dir__`.

    `modules` lists the names of each module, relative to the package. `check` runs before an import, and may raise.
    The package repeats the names under TYPE_CHECKING, for type checkers and editors.
    """
    homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        check()
        return getattr(importlib.import_module(homes[name]), name)

    return load, lambda: sorted(homes)
