"""A `cached_property` without the lock that Python 3.11 takes on each first access."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class LazyField(Generic[_Value]):
    """An attribute that `func` computes on first access. A parsed value belongs to one decision, so to one thread."""

    def __init__(self, func: Callable[[Any], _Value]) -> None:
        self.func, self._name = func, func.__name__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self.func(instance)
        return value
