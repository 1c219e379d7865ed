"""The one exception that bad input raises, and help with wording it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Input that cannot be scored. The command prints the same text and exits with status 2."""


def printable(text: str) -> str:
    """One line, with no control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]", " ", text)


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """Lists the first `limit` items and counts the rest."""
    listed = list(items)
    text = ", ".join(printable(str(item)[:80]) for item in listed[:limit])
    return text if len(listed) <= limit else f"{text} and {len(listed) - limit} more"


@contextmanager
def blame(source: object, *causes: type[BaseException], problem: str = "") -> Iterator[None]:
    """Turns `causes`, as raised by a file reader, into an `InputError` that names `source`."""
    caught: tuple[type[BaseException], ...] = (OSError, *causes)
    try:
        yield
    except InputError:
        raise
    except caught as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{source}: {error.strerror}") from error
        raise InputError(f"{source}: {problem} ({error})" if problem else f"{source}: {error}") from error
