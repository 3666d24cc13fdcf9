"""Copy a capability so that no two runs share a lock, a queue or a mutable container."""

import asyncio
import copy
import dataclasses
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

# Subclasses come before their bases.
_FRESH: list[tuple[type, Callable[[Any], Any]]] = [
    (asyncio.BoundedSemaphore, lambda old: type(old)(old._bound_value)),
    (asyncio.Semaphore, lambda old: type(old)(old._value)),
    (asyncio.Queue, lambda old: type(old)(old.maxsize)),
    (threading.BoundedSemaphore, lambda old: type(old)(old._initial_value)),
    (threading.Semaphore, lambda old: type(old)(old._value)),
    (type(threading.Lock()), lambda old: threading.Lock()),
    (type(threading.RLock()), lambda old: threading.RLock()),
    *((kind, lambda old: type(old)()) for kind in (asyncio.Lock, asyncio.Event, asyncio.Condition)),
    *((kind, lambda old: type(old)()) for kind in (threading.Event, threading.Condition)),
]


def fresh_copy(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """`copies` has what was copied so far, by id, so that what is shared within the value stays shared."""
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    for kind, renew in _FRESH:
        if isinstance(value, kind):
            return copies.setdefault(id(value), renew(value))
    if type(value) is tuple:
        return tuple(fresh_copy(item, copies) for item in value)
    if not (isinstance(value, BaseModel | dict | list | deque | set | bytearray) or _is_state(value)):
        return value
    copies[id(value)] = twin = copy.copy(value)
    if isinstance(twin, list | deque):
        twin.clear()
        twin.extend(fresh_copy(item, copies) for item in value)
    for mapping in _mappings_of(twin):
        for key, item in list(mapping.items()):
            mapping[key] = fresh_copy(item, copies)
    return twin


def _mappings_of(value: Any) -> list[dict[Any, Any]]:
    """Return the dicts that hold the value's items or attributes."""
    if isinstance(value, dict):
        return [value]
    if isinstance(value, list | deque | set | bytearray):
        return []
    return [vars(value), getattr(value, "__pydantic_private__", None) or {}]


def _is_state(value: Any) -> bool:
    """Whether this is a mutable dataclass to copy. Frozen ones, and openai-agents' tools and agents, are shared."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type) or not hasattr(value, "__dict__"):
        return False
    frozen = value.__dataclass_params__.frozen  # type: ignore[attr-defined]
    return not frozen and not type(value).__module__.startswith("agents.")
