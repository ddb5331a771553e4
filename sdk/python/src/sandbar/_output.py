"""What code prints."""

import codecs
from dataclasses import dataclass
from typing import Literal

Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")


@dataclass(frozen=True)
class Output:
    """A piece of a stream. `text` holds back a character until all its bytes have come."""

    stream: Stream
    data: bytes
    text: str
    offset: int = 0
    """In a process's log: where it starts. A jump is output that was no longer kept."""


class Printer:
    """Turns the two streams' bytes into Outputs."""

    def __init__(self) -> None:
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in STREAMS}

    def print(self, stream: Stream, data: bytes, offset: int = 0) -> Output:
        return Output(stream, data, self._decoders[stream].decode(data), offset)

    def finish(self, offset: int = 0) -> list[Output]:
        """Gives what is left of characters that were never finished."""
        return [
            Output(stream, b"", text, offset)
            for stream in STREAMS
            if (text := self._decoders[stream].decode(b"", True))
        ]
