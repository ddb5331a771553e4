"""What a failure means, and whether to try again."""

import json
import math
import random
import time
from typing import Any

from . import errors

# The class of error for a code, or else for a status.
_ERROR_CLASSES: dict[str | int, type[errors.SandbarError]] = {
    "outcome_unknown": errors.OutcomeUnknownError,
    "process_exited": errors.ProcessExitedError,
    "wait_timeout": errors.WaitTimeoutError,
    **dict.fromkeys((400, 413, 416, 422), errors.InvalidRequestError),
    **dict.fromkeys((401, 403), errors.AccessError),
    404: errors.NotFoundError,
    **dict.fromkeys((409, 412), errors.ConflictError),
    **dict.fromkeys((429, 503), errors.UnavailableError),
}

# How long a response may be silent before it counts as broken. A node sends a heartbeat every 10 s.
STALL_SECONDS = 45.0


class ConnectionFailure(Exception):
    """A connection failed. Unless it was `sent`, the node cannot have seen the request."""

    def __init__(self, sent: bool, why: object) -> None:
        super().__init__(str(why) or type(why).__name__)
        self.sent = sent


# The errors after which another attempt may succeed.
TRANSIENT = (ConnectionFailure, errors.UnavailableError, errors.OutcomeUnknownError)


def error_of(problem: dict[str, Any]) -> errors.SandbarError:
    kind = _ERROR_CLASSES.get(problem["code"]) or _ERROR_CLASSES.get(problem["status"], errors.SandbarError)
    return kind(problem["detail"], problem["code"], problem["status"])


def invalid(detail: str) -> errors.SandbarError:
    return errors.InvalidRequestError(detail, "invalid_request")


def response_error(status: int, body: bytes) -> Exception:
    """Returns the error for a failed response, which is a node's problem or a proxy's page."""
    try:
        return error_of(json.loads(body))
    except (ValueError, KeyError, TypeError):
        detail = f"something that is not a node answered {status}: {body[:200]!r}"
        return (
            ConnectionFailure(True, detail)
            if 502 <= status <= 504
            else error_of({"code": "internal", "status": status, "detail": detail})
        )


def as_outcome_unknown(cause: Exception) -> errors.SandbarError:
    return errors.OutcomeUnknownError(
        f"the answer was lost ({cause}), so the request may have had its effect; check, or give an idempotency_key",
        "outcome_unknown",
    )


def as_unavailable(cause: Exception) -> Exception:
    return (
        errors.UnavailableError(f"no node answers: {cause}", "unavailable")
        if isinstance(cause, ConnectionFailure)
        else cause
    )


def is_overloaded(error: Exception) -> bool:
    return getattr(error, "code", "") == "overloaded"


class Backoff:
    """Spaces out the attempts in a series of failures, and ends the series after `retry_for` seconds."""

    def __init__(self, node_count: int, retry_for: float) -> None:
        self._node_count = node_count
        self._retry_for = retry_for
        self._failures = 0
        self._deadline = 0.0
        self._last_failure_at = -math.inf
        self._sent = False  # Some attempt may have reached a node.

    def next_pause(self, error: Exception, has_effects: bool = False) -> float:
        """Returns how many seconds to wait after a failure.

        Once the failures have gone on for too long, it raises the error for the caller: OutcomeUnknownError if the
        request has effects and may have reached a node, and otherwise UnavailableError.
        """
        now = time.monotonic()
        if now - self._last_failure_at > STALL_SECONDS:
            # The last attempt worked for a while, so this failure starts a new series.
            self._failures = 0
            self._deadline = now + self._retry_for
        self._last_failure_at = now
        self._failures += 1
        self._sent |= isinstance(error, ConnectionFailure) and error.sent
        if self._failures < self._node_count and not is_overloaded(error):
            return 0  # Each node is tried once, however little time there is.
        left = self._deadline - now
        if left <= 0:
            raise as_outcome_unknown(error) if has_effects and self._sent else as_unavailable(error)
        pause = 1 if is_overloaded(error) else min(0.025 * 2.0 ** min(self._failures, 9), 1)
        return min(pause * random.uniform(1, 1.5), left)
