"""Progress bars on standard error."""

from typing import Any

lazy from tqdm import tqdm


class _NoBar:
    def __enter__(self) -> _NoBar:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def update(self, count: int) -> None:
        pass


def progress_bar(shown: bool, **options: Any) -> Any:
    """A tqdm bar. A hidden one spares scoring tqdm's import and its lock."""
    if not shown:
        return _NoBar()
    return tqdm(unit_scale=True, **options)
