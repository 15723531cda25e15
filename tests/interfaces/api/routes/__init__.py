"""For each endpoint: the roles beside admin that may call it, and a request that succeeds.

Ada has run job 1 for physics, on 1 January 2026. An area's `prepare(books)` runs first, and gives
the values for its paths; `again(books)` gives those that each role uses up.
"""

from importlib import import_module
from pkgutil import iter_modules

AREAS = [import_module(f"{__name__}.{area.name}") for area in iter_modules(__path__)]
