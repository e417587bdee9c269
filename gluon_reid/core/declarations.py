"""What a dataset, a step or a batchify function says about itself, such as `suits_threads`."""

from collections.abc import Callable, Iterable
from typing import Any

# The methods that a user's subclass may replace with code of its own.
_WORKING_METHODS = frozenset(
    {"__getitem__", "load", "load_batch", "annotate", "apply_transform"}
    | {"__call__", "apply", "apply_sample"}
)


class Component:
    """The base of datasets, steps and batchify functions: what the loader asks of each.

    Attributes:
        suits_threads: Whether threads may run it at once, and it uses no global generator.
        gil_share: Roughly the share of a batch's time for which it holds the GIL.
    """

    suits_threads = False
    gil_share = 0.0

    def _callees(self) -> Iterable[Any]:
        """The datasets, steps or functions that it calls."""
        return ()


def declares(part: Any, claim: str) -> bool:
    """Whether the attribute `claim` is true, and speaks for the code that `part` runs.

    A subclass that replaces a working method does not inherit the claim: it has to make its own.
    """
    for owner in (part, *type(part).__mro__):
        names = getattr(owner, "__dict__", {})
        if claim in names:
            return bool(getattr(part, claim))
        if not _WORKING_METHODS.isdisjoint(names):
            break
    return False


def inherits(part: object, *methods: Callable[..., Any]) -> bool:
    """Whether `part` still has these methods of a base class: nothing has replaced them."""
    for method in methods:
        if getattr(getattr(part, method.__name__), "__func__", None) is not method:
            return False
    return True


def suits_threads(*parts: Any) -> bool:
    """Whether these, and all that they call in turn, declare `suits_threads = True`.

    That says: several threads may run it at once, and it draws from no global generator.
    """
    return all(
        declares(part, "suits_threads") and suits_threads(*_called_by(part)) for part in parts
    )


def gil_share(*parts: Any) -> float:
    """The largest `gil_share` that these, or any that they call in turn, declare.

    That is roughly the share of a batch's time for which the GIL is held.
    """
    shares = (max(getattr(p, "gil_share", 0.0), gil_share(*_called_by(p))) for p in parts)
    return max(shares, default=0.0)


def _called_by(part: Any) -> Iterable[Any]:
    return part._callees() if hasattr(type(part), "_callees") else ()
