"""The `berth` command."""

__all__: list[str] = []
