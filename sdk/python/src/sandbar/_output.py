"""What code prints."""

import codecs
from dataclasses import dataclass
from typing import Literal

Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")


@dataclass(frozen=True)
class Output:
    """A chunk of output. If a character is split between chunks, `text` has it in the chunk that completes it."""

    stream: Stream
    data: bytes
    text: str
    offset: int = 0
    """Where the chunk starts in a process's log. A jump stands for output that the node no longer kept."""


class OutputDecoder:
    """Decodes the bytes of stdout and stderr, in which a character may be split between two chunks."""

    def __init__(self) -> None:
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in STREAMS}

    def decode(self, stream: Stream, data: bytes, offset: int = 0) -> Output:
        return Output(stream, data, self._decoders[stream].decode(data), offset)

    def finish(self, offset: int = 0) -> list[Output]:
        """Returns what is left of any character that was never finished."""
        return [
            Output(stream, b"", text, offset)
            for stream in STREAMS
            if (text := self._decoders[stream].decode(b"", True))
        ]
