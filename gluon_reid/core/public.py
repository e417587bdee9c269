"""Marks the public API: it gets its public module's name, and explains a wrong call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from gluon_reid.core.errors import suggestion

_Named = TypeVar("_Named", bound=Callable[..., Any])


def public(module: str = "gluon_reid") -> Callable[[_Named], _Named]:
    """Decorator for a class or function that users import from `module`.

    Pickles and tracebacks then name that module, so the definition is free to move.
    """

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            target = _explaining_calls(target, target.__name__, skipped=0)
        elif "__init__" in vars(target):
            target.__init__ = _explaining_calls(target.__init__, target.__name__, skipped=1)  # type: ignore[misc]
        target.__module__ = module
        return target

    return decorate


def _explaining_calls(function: Callable[..., Any], name: str, skipped: int) -> Any:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # the call itself was right
                raise
            parameters = list(inspect.signature(function).parameters.values())[skipped:]
            raise TypeError(_wrong_call(name, parameters, keywords, error)) from None

    return call


def _wrong_call(
    name: str, parameters: list[inspect.Parameter], keywords: dict[str, Any], error: TypeError
) -> str:
    names = [each.name for each in parameters]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    if unknown := [keyword for keyword in keywords if keyword not in names and not takes_any]:
        problem = f"has no argument {unknown[0]!r}; {suggestion(unknown[0], names)}"
    elif "positional argument" in str(error) and "missing" not in str(error):
        problem = "got too many arguments without a name; those after * need theirs"
    else:
        problem = str(error).partition("() ")[2]
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{name}() {problem}\nThe call is: {name}{plain}"
