"""Calls a handler for each descriptor that is ready."""

import select
from collections.abc import Callable


class Poller:
    """A handler may be called when there is nothing to do, so no descriptor may block."""

    def __init__(self) -> None:
        self._epoll = select.epoll()  # It lists pipes in the order in which they were written.
        self._handlers: dict[int, Callable[[], object]] = {}
        self._events: dict[int, int] = {}

    def watch(
        self, descriptor: int, handler: Callable[[], object], read: bool = True, write: bool = False
    ) -> None:
        events = select.EPOLLIN * read | select.EPOLLOUT * write
        if descriptor not in self._handlers:
            self._epoll.register(descriptor, events)
        elif events != self._events[descriptor]:
            self._epoll.modify(descriptor, events)
        self._handlers[descriptor], self._events[descriptor] = handler, events

    def forget(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def wait(self, seconds: float) -> None:
        for descriptor, _ in self._epoll.poll(min(max(seconds, 0), 3600)):
            if handler := self._handlers.get(descriptor):
                handler()

    def close(self) -> None:
        self._epoll.close()
