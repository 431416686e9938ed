"""Cutting blocks of bytes into lines of text."""

import codecs
import io


class LineSplitter:
    """Ends lines at LF, CRLF or CR, as a text file does.

    An error is kept in `error`, so that the lines before it can go first.
    """

    def __init__(self, name: str, encoding: str, errors: str, max_line: int) -> None:
        self.error: Exception | None = None
        self.lines_seen = 0
        self._name = name
        self._max_line = max_line
        decoder = codecs.getincrementaldecoder(encoding)(errors)
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._unfinished: list[str] = []
        self._unfinished_length = 0

    def feed(self, block: bytes) -> list[str]:
        """Return the lines that ``block`` completes. An empty block is the end of the file."""
        text, error = self._decode(block)
        lines = text.split("\n")
        rest = lines.pop()
        longest_possible = self._unfinished_length + len(text)
        if lines:
            lines[0] = "".join([*self._unfinished, lines[0]])
            self._unfinished, self._unfinished_length = [], 0
        self._unfinished.append(rest)
        self._unfinished_length += len(rest)
        if longest_possible > self._max_line:
            error = self._cut_at_long_line(lines) or error
        self.lines_seen += len(lines)
        if isinstance(error, UnicodeDecodeError):
            error.reason += (
                f", in {self._name}, line {self.lines_seen + 1}; "
                'pass the right encoding=, or errors="replace"'
            )
        elif error is None and not block and self._unfinished_length:
            lines.append("".join(self._unfinished))
            self.lines_seen += 1
        self.error = error
        return lines

    def _decode(self, block: bytes) -> tuple[str, Exception | None]:
        state = self._decoder.getstate()
        try:
            return self._decoder.decode(block, final=not block), None
        except UnicodeDecodeError as error:
            self._decoder.setstate(state)
            good = max(0, len(block) - (len(error.object) - error.start))
            return self._decoder.decode(block[:good]), error

    def _cut_at_long_line(self, lines: list[str]) -> Exception | None:
        for index, length in enumerate([*map(len, lines), self._unfinished_length]):
            if length > self._max_line:
                del lines[index:]
                return ValueError(
                    f"{self._name}, line {self.lines_seen + index + 1} is longer than "
                    f"max_line={self._max_line} characters; raise max_line if that is expected"
                )
        return None
