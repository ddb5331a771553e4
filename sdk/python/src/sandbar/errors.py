"""The ways in which a request fails. Code that raises, and a command that exits with 1, are results and not errors."""

from ._generated.wire import ExecResult

__all__ = [
    "AccessError", "CommandError", "ConflictError", "InvalidRequestError", "NotFoundError",
    "OutcomeUnknownError", "ProcessExitedError", "SandbarError", "UnavailableError", "WaitTimeoutError",
]  # fmt: skip


class SandbarError(Exception):
    """A request failed.

    `code` is a stable name for the failure: one of the HTTP API's codes, or `command_failed`.
    `status` is the HTTP status, or 0 if no node answered.
    """

    def __init__(self, detail: str, code: str = "", status: int = 0) -> None:
        super().__init__(detail)
        self.code = code
        self.status = status


class InvalidRequestError(SandbarError):
    """The request is malformed, or over a limit."""


class AccessError(SandbarError):
    """The token is not valid or lacks the scope, or a policy forbids the request."""


class NotFoundError(SandbarError):
    """There is no such sandbox, file, process or snapshot."""


class ConflictError(SandbarError):
    """The request does not fit the present state of a sandbox or a file."""


class ProcessExitedError(SandbarError):
    """A process ended before the port opened or the line was printed."""


class WaitTimeoutError(SandbarError):
    """A wait for a port, a line of output or an exit ran out of time."""


class UnavailableError(SandbarError):
    """No node accepted the request in time. The request had no effect."""


class OutcomeUnknownError(SandbarError):
    """The answer was lost. The request may have had its effect, so it was not repeated."""


class CommandError(SandbarError):
    """A command that the SDK ran for you, such as git, failed."""

    result: ExecResult
