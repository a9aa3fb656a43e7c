"""Decisions without I/O: the queue, placement, preemption and gangs."""

__all__: list[str] = []
