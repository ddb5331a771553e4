"""What a failure means, and whether to try again."""

import json
import random
import time
from typing import Any

from . import errors

_KINDS: dict[str | int, type[errors.SandbarError]] = {
    "outcome_unknown": errors.OutcomeUnknownError,
    "process_exited": errors.ProcessExitedError,
    "wait_timeout": errors.WaitTimeoutError,
    **dict.fromkeys((400, 413, 416, 422), errors.InvalidRequestError),
    **dict.fromkeys((401, 403), errors.AccessError),
    404: errors.NotFoundError,
    **dict.fromkeys((409, 412), errors.ConflictError),
    **dict.fromkeys((429, 503), errors.UnavailableError),
}

# A node sends a heartbeat every 10 s.
STALL = 45.0


class Broken(Exception):
    """A connection failed. Unless it was `sent`, the node cannot have seen the request."""

    def __init__(self, sent: bool, why: object) -> None:
        super().__init__(str(why) or type(why).__name__)
        self.sent = sent


TRANSIENT = (Broken, errors.UnavailableError, errors.OutcomeUnknownError)


def error_of(problem: dict[str, Any]) -> errors.SandbarError:
    kind = _KINDS.get(problem["code"]) or _KINDS.get(problem["status"], errors.SandbarError)
    return kind(problem["detail"], problem["code"], problem["status"])


def invalid(detail: str) -> errors.SandbarError:
    return errors.InvalidRequestError(detail, "invalid_request")


def refusal(status: int, body: bytes) -> Exception:
    """Reads a node's problem, or a proxy's page."""
    try:
        return error_of(json.loads(body))
    except (ValueError, KeyError, TypeError):
        detail = f"something that is not a node answered {status}: {body[:200]!r}"
        return (
            Broken(True, detail)
            if 502 <= status <= 504
            else error_of({"code": "internal", "status": status, "detail": detail})
        )


def unknown_outcome(cause: Exception) -> errors.SandbarError:
    return errors.OutcomeUnknownError(
        f"the answer was lost ({cause}), so the request may have had its effect; check, or give an idempotency_key",
        "outcome_unknown",
    )


def unavailable(cause: Exception) -> Exception:
    return errors.UnavailableError(f"no node answers: {cause}", "unavailable") if isinstance(cause, Broken) else cause


def overloaded(error: Exception) -> bool:
    return getattr(error, "code", "") == "overloaded"


class Patience:
    """Counts a series of failures."""

    def __init__(self, nodes: int, seconds: float) -> None:
        self._nodes, self._seconds = nodes, seconds
        self._failures, self._deadline, self._last, self._sent = 0, 0.0, 0.0, False

    def pause(self, error: Exception, has_effects: bool = False) -> float:
        """Returns how long to wait after one, or raises if they have gone on for too long."""
        if time.monotonic() - self._last > STALL or not self._failures:  # it starts a new series
            self._failures, self._deadline = 0, time.monotonic() + self._seconds
        self._last = time.monotonic()
        self._failures += 1
        self._sent |= isinstance(error, Broken) and error.sent
        left = self._deadline - time.monotonic()
        if self._failures < self._nodes and not overloaded(
            error
        ):  # each node is tried once, however little time there is
            return 0
        if left <= 0:
            raise unknown_outcome(error) if has_effects and self._sent else unavailable(error)
        return min(
            (1 if overloaded(error) else min(0.025 * 2.0 ** min(self._failures, 9), 1)) * random.uniform(1, 1.5), left
        )
