"""Locks and lazy attributes that a forked child never inherits held.

A child has only the thread that forked, so it would wait for ever for a lock that another thread held. Nor could it
just take the lock over, since what that guards may be half written. So a fork waits until it holds every lock.
"""

from __future__ import annotations

# These two take locks of their own before a fork, which our locks' holders may need. Hooks run in the reverse of the
# order in which they were registered, so theirs must be there before ours.
import concurrent.futures.thread  # noqa: F401
import functools
import logging  # noqa: F401
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_registering = threading.RLock()
_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet([_registering])
_this_thread = threading.local()


def new_lock() -> threading.RLock:
    """A re-entrant lock for which a fork waits."""
    lock = threading.RLock()
    with _registering:
        _locks.add(lock)
    return lock


class cached_property(Generic[T]):
    """As `functools.cached_property`, which on Python 3.11 takes a lock that all instances share."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._name, self._function(instance))


def _hold_all() -> None:
    """Other threads nest locks in any order. So if one stays taken, let go of the rest and start again from it."""
    held = _this_thread.held = []
    patience = 0.01
    while True:
        with _registering:
            missing = set(_locks).difference(held)
        if not missing:
            return
        for lock in missing:
            if not lock.acquire(timeout=patience):
                _release_all()
                patience *= 2
                lock.acquire()
                held.append(lock)
                break
            held.append(lock)


def _release_all() -> None:
    while _this_thread.held:
        _this_thread.held.pop().release()


def _renew_networkx_locks() -> None:
    """Its graphs use `functools.cached_property`. That stores only a finished value, so new locks are safe here."""
    for name in ("Graph", "DiGraph", "MultiGraph", "MultiDiGraph"):
        kind = getattr(sys.modules.get("networkx"), name, object)
        for attribute in vars(kind).values():
            if isinstance(attribute, functools.cached_property):  # noqa: TID251 - only to find them
                vars(attribute)["lock"] = threading.RLock()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
os.register_at_fork(after_in_child=_renew_networkx_locks)
