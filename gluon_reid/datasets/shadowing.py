"""Names a common mistake: taking Gluon's method `dataset.transform` for one's own callable."""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from gluon_reid.core.errors import DataError

View = TypeVar("View", covariant=True)


class _TransformMethod(Protocol[View]):
    def __call__(self, fn: Callable[..., Any], lazy: bool = True) -> View: ...


class ShadowedTransformError(DataError, TypeError):
    """`dataset.transform` was assigned to, redefined, or handed an image."""


def _refuse(owner: type, mistake: str) -> NoReturn:
    raise ShadowedTransformError(
        f"{owner.__name__}.transform is Gluon's method, which takes a function and returns a new "
        f"dataset, but {mistake}. Pass your callable as {owner.__name__}(..., transform=fn). In a "
        "subclass, call super().__init__(transform=transform) and write load(index), or keep "
        "the callable under another name, such as self._transform"
    )


class GuardedTransform(Generic[View]):
    """Decorates the `transform` method, so that it refuses assignment and anything not callable."""

    def __init__(self, method: Callable[..., View]) -> None:
        def transform(dataset: Any, fn: Any = None, *arguments: Any, **options: Any) -> Any:
            if not callable(fn):
                given = next(iter(options.values()), None) if fn is None else fn
                _refuse(type(dataset), f"it was handed {type(given).__name__} data")
            return method(dataset, fn, *arguments, **options)

        self._method: Any = transform
        self.__doc__ = transform.__doc__ = method.__doc__

    def __get__(self, dataset: object, owner: type | None = None) -> _TransformMethod[View]:
        return self._method if dataset is None else MethodType(self._method, dataset)

    def __set__(self, dataset: object, value: NoReturn) -> None:  # no value passes a type checker
        _refuse(type(dataset), "it was assigned to")


def check_transform_name(owner: type) -> None:
    """Refuse a class that defines `transform` as anything but a version of Gluon's method."""
    if "transform" in vars(owner):
        defined = vars(owner)["transform"]
        overrides = inspect.isfunction(defined) and "lazy" in inspect.signature(defined).parameters
        if not overrides and not isinstance(defined, GuardedTransform):
            _refuse(owner, "the class defines something else under that name")
