"""How a request can fail, told apart by what the caller may conclude."""

from scheduler.errors import BerthError


class ApiError(BerthError):
    """The server refused the request (4xx). Nothing was applied."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.status} {self.reason})"


class Unreachable(BerthError):
    """A read failed, or a write certainly was not applied."""


class OutcomeUnknown(BerthError):
    """A write may have been applied, or may yet be."""
