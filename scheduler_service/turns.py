"""Lets many threads have their work done one batch at a time, with no thread set aside for it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class _Ticket(Generic[T]):
    work: T
    bell: threading.Lock = field(default_factory=threading.Lock)  # It is released to wake a thread.
    is_served: bool = False


class Turns(Generic[T]):
    """A thread that finds nobody serving serves all the work that is waiting, its own included.

    A thread set aside for that would cost a lone caller two handovers. Each waiting thread is woken
    only once: when its work has been done, or when it is its turn to serve.
    """

    def __init__(self, serve: Callable[[list[T]], None]) -> None:
        self._serve = serve
        self._lock = threading.Lock()
        self.waiting: list[_Ticket[T]] = []
        self.is_busy = False

    def have_served(self, work: T) -> None:
        """Return once ``work`` has been served, by this thread or by another."""
        ticket = _Ticket(work)
        ticket.bell.acquire()
        with self._lock:
            self.waiting.append(ticket)
            must_wait, self.is_busy = self.is_busy, True
        if must_wait:
            ticket.bell.acquire()
        if not ticket.is_served:
            self._serve_all()

    def _serve_all(self) -> None:
        with self._lock:
            tickets, self.waiting = self.waiting, []
        try:
            self._serve([ticket.work for ticket in tickets])
        finally:
            for ticket in tickets:
                ticket.is_served = True
                ticket.bell.release()
            with self._lock:
                self.is_busy = bool(self.waiting)
                if self.waiting:
                    self.waiting[0].bell.release()
