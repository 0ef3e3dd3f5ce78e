"""Escaping of text that reaches a log or a terminal, since a file's name may hold control characters."""

import io
import logging
import re
import sys
from typing import TextIO, cast

# C0 and C1 controls, line separators, and the marks that reorder text.
_CONTROL_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_lines(text: str) -> str:
    """As `escape_controls`, but keep the line breaks."""
    return "\n".join(map(escape_controls, re.split(r"\r?\n", text)))


class EscapingFormatter(logging.Formatter):
    """Makes each message one line. A traceback keeps its lines."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return escape_controls(super().formatMessage(record))


class _EscapingStdout(io.TextIOBase):
    def write(self, text: str) -> int:
        sys.stdout.write(escape_lines(text))
        return len(text)


def get_data_stdout() -> TextIO:
    """Return stdout for a table. It escapes control characters only if it is a terminal."""
    return cast("TextIO", _EscapingStdout()) if sys.stdout.isatty() else sys.stdout
