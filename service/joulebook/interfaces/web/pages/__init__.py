"""The pages. Each module has a `router` whose functions call operations as the visitor, and render the results."""

from importlib import import_module
from pkgutil import iter_modules

from fastapi import APIRouter

from joulebook.interfaces.web import assets

router = APIRouter(include_in_schema=False)
router.include_router(assets.router)
for _module in iter_modules(__path__):
    if _page := getattr(import_module(f"{__name__}.{_module.name}"), "router", None):
        router.include_router(_page)
