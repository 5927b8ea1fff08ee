"""Makes pydantic stop at the first bad item of a collection.

By default it builds an error for every item, which for a million of them takes gigabytes.
"""

from typing import Any, TypeVar

T = TypeVar("T")

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")  # Before 2.12, a dict ignores it.


def fail_fast(schema: T) -> T:
    """Sets `fail_fast` on every collection in a core schema, in place, and returns the schema."""
    pending: list[Any] = [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            if node.get("type") in _COLLECTIONS:
                node["fail_fast"] = True
            pending += node.values()
        elif isinstance(node, list | tuple):
            pending += node
    return schema
