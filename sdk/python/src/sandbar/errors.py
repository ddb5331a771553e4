"""The ways in which a request fails. Code that raises, and a command that exits with 1, are results and not errors."""

from ._generated.wire import ExecResult

__all__ = [
    "AccessError", "CommandError", "ConflictError", "InvalidRequestError", "NotFoundError",
    "OutcomeUnknownError", "ProcessExitedError", "SandbarError", "UnavailableError", "WaitTimeoutError",
]  # fmt: skip


class SandbarError(Exception):
    """`code` is stable: one of the HTTP API's, or `command_failed`. `status` is 0 if no node answered."""

    def __init__(self, detail: str, code: str = "", status: int = 0) -> None:
        super().__init__(detail)
        self.code, self.status = code, status


class InvalidRequestError(SandbarError):
    """The request is malformed, or over a limit."""


class AccessError(SandbarError):
    """The token is not valid or may not do this, or policy forbids it."""


class NotFoundError(SandbarError):
    """There is no such sandbox, file, process or snapshot."""


class ConflictError(SandbarError):
    """The request does not fit the present state of a sandbox or a file."""


class ProcessExitedError(SandbarError):
    """A process ended before what was waited for."""


class WaitTimeoutError(SandbarError):
    """What was waited for did not happen in time."""


class UnavailableError(SandbarError):
    """No node would take the request in time. It had no effect."""


class OutcomeUnknownError(SandbarError):
    """The answer was lost. The request may have had its effect, so it was not repeated."""


class CommandError(SandbarError):
    """A command that the SDK ran for you, such as git, failed."""

    result: ExecResult
