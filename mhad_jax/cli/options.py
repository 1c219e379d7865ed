"""One command's absl flags, kept apart from the global ones."""

import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

from mhad_jax.core.errors import InputError


class Options:
    """Define flags with the methods; after `parse`, read them as attributes. `files` are the bare arguments."""

    def __init__(self) -> None:
        self._values = flags.FlagValues()
        self.takes_files = False
        self.files: list[str] = []
        self.flag_files: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._values, name)

    def text(self, name: str, meaning: str, default: str | None = None) -> None:
        flags.DEFINE_string(name, default, meaning, flag_values=self._values)

    def choice(self, name: str, choices: Sequence[str], meaning: str, default: str | None = None) -> None:
        flags.DEFINE_enum(name, default, choices, meaning, flag_values=self._values)

    def switch(self, name: str, meaning: str) -> None:
        flags.DEFINE_bool(name, False, meaning, flag_values=self._values)

    def integer(self, name: str, meaning: str, default: int | None = None, least: int = 0) -> None:
        flags.DEFINE_integer(name, default, meaning, lower_bound=least, flag_values=self._values)

    def number(self, name: str, meaning: str, default: float | None = None) -> None:
        flags.DEFINE_float(name, default, meaning, lower_bound=0, flag_values=self._values)

    def listing(self, name: str, meaning: str, default: str = "") -> None:
        flags.DEFINE_list(name, default, meaning, flag_values=self._values)

    def repeated(self, name: str, meaning: str) -> None:
        flags.DEFINE_multi_string(name, [], meaning, flag_values=self._values)

    def parse(self, arguments: list[str]) -> None:
        self.files = self._values(["mhad-jax", *arguments])[1:]
        if self.files and not self.takes_files:
            raise InputError(f"unexpected argument {self.files[0]!r}; flags look like --name=value")
        for name in self._values:
            if self._values[name].value == "" or (
                self.given(name) and self._values[name].value == []
            ):  # An unset shell variable must not change what is scored.
                raise InputError(f"--{name} is empty")
        flags.FLAGS.mark_as_parsed()  # Orbax reads absl's global flags.

    def given(self, name: str) -> bool:
        return name in self._values and bool(self._values[name].present)

    def values(self, *names: str) -> dict[str, Any]:
        """Those of the flags that were given."""
        return {name: getattr(self, name) for name in names if self.given(name)}

    def require(self, *names: str) -> None:
        if missing := [f"--{name}" for name in names if not self.given(name)]:
            raise InputError(f"this command needs {' and '.join(missing)}")

    def forbid(self, names: Sequence[str], context: str) -> None:
        """A flag that would have no effect is an error, not a silent one."""
        if stray := [f"--{name}" for name in names if self.given(name)]:
            raise InputError(f"{' and '.join(stray)} cannot be used {context}")

    def integers(self, name: str) -> list[int]:
        if not all(item.isdecimal() for item in getattr(self, name)):
            raise InputError(f"--{name} takes whole numbers separated by commas")
        return [int(item) for item in getattr(self, name)]

    def describe(self) -> str:
        lines = []
        for flag in (self._values[name] for name in self._values):
            default = f" (default: {flag.default_unparsed})" if flag.default else ""
            meaning = flag.help.partition(";\n")[0] + default
            lines.append(
                textwrap.fill(meaning, 100, initial_indent=f"  --{flag.name:<19} ", subsequent_indent=" " * 24)
            )
        return "\n".join(lines)
