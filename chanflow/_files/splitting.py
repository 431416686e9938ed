"""Cutting blocks of bytes into whole lines of text."""

import codecs
import io
from typing import NamedTuple


class SplitterState(NamedTuple):
    lines_seen: int = 0
    decoder_flags: int = 0
    after_cr: bool = False


class LineSplitter:
    """Ends lines at LF, CRLF or CR, as a text file does.

    An error is kept in `error`, so that the lines before it can go first.
    """

    def __init__(self, name: str, encoding: str, errors: str, max_line: int) -> None:
        self.error: Exception | None = None
        self.lines_seen = 0
        self._name = name
        self._max_line = max_line
        self._decoder = codecs.getincrementaldecoder(encoding)(errors)
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._after_cr = False
        self._unfinished: list[str] = []
        self._unfinished_length = 0

    @property
    def state(self) -> SplitterState:
        """What it needs to go on from the `undecoded` bytes, less the unfinished line."""
        return SplitterState(self.lines_seen, self._decoder.getstate()[1], self._after_cr)

    @property
    def undecoded(self) -> int:
        return len(self._decoder.getstate()[0])

    def restore(self, state: SplitterState) -> None:
        self.lines_seen, flags, self._after_cr = state
        self._decoder.setstate((b"", flags))
        self._unfinished, self._unfinished_length = [], 0

    def feed(self, block: bytes, is_last: bool) -> str:
        """Return the lines that ``block`` completes, each with a line feed at its end."""
        text, error = self._decode(block, is_last)
        text = self._translate(text)
        if not (self.lines_seen or self._unfinished_length):
            text = text.lstrip("\0")  # the hole in a file that was cut while it was being written
        if is_last and error is None and (text or self._unfinished_length):
            text += "" if text.endswith("\n") else "\n"
        whole, end = "", text.rfind("\n") + 1
        if end:
            whole = "".join([*self._unfinished, text[:end]])
            self._unfinished, self._unfinished_length = [], 0
        if end < len(text):
            self._unfinished.append(text[end:])
            self._unfinished_length += len(text) - end
        if max(len(whole), self._unfinished_length) > self._max_line:
            whole, error = self._cut_at_long_line(whole) or (whole, error)
        self.lines_seen += whole.count("\n")
        if isinstance(error, UnicodeDecodeError):
            error.reason += (
                f", in {self._name}, line {self.lines_seen + 1}; "
                'pass the right encoding=, or errors="replace"'
            )
        self.error = error
        return whole

    def _decode(self, block: bytes, is_last: bool) -> tuple[str, Exception | None]:
        state = self._decoder.getstate()
        try:
            return self._decoder.decode(block, is_last), None
        except UnicodeDecodeError as error:
            self._decoder.setstate(state)
            good = max(0, len(block) - (len(error.object) - error.start))
            return self._decoder.decode(block[:good]), error

    def _translate(self, text: str) -> str:
        """A CR ends its line at once: on a pipe, the LF that may follow could be long in coming."""
        rest = text.removeprefix("\n") if self._after_cr else text
        if text:
            self._after_cr = text.endswith("\r")
        return self._newlines.decode(rest, final=True)

    def _cut_at_long_line(self, whole: str) -> tuple[str, Exception] | None:
        lengths = [*map(len, whole.split("\n")[:-1]), self._unfinished_length]
        for index, length in enumerate(lengths):
            if length > self._max_line:
                return whole[: sum(lengths[:index]) + index], ValueError(
                    f"{self._name}, line {self.lines_seen + index + 1} is longer than "
                    f"max_line={self._max_line} characters; raise max_line if that is expected"
                )
        return None
