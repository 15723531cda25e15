"""Standing between SQLAlchemy and the driver, so that no statement goes unnoticed, however it was made."""

from typing import Any, Generic, TypeVar

Watcher = TypeVar("Watcher")


class Wrapper(Generic[Watcher]):
    """Passes on to one of the driver's objects whatever a subclass does not report to the watcher."""

    def __init__(self, wrapped: Any, watcher: Watcher) -> None:
        self._wrapped, self._watcher = wrapped, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)
