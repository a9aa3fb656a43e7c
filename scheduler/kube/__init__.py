"""The only code that speaks to the API server."""

__all__: list[str] = []
