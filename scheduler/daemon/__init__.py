"""The scheduling loop, its writes, health and metrics."""

__all__: list[str] = []
