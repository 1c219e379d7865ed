"""Compiling the host schedule's programs, which is nearly all of a first call."""

from collections.abc import Callable
from typing import Any

import jax

# These programs are short loops over arrays, which run no faster for more of the compiler's effort.
_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}


def program(*static_argnames: str) -> Callable[[Callable[..., Any]], Any]:
    """`jit` for a function that only the host calls; but not for `reduce_together`, which it would keep to one core."""
    return lambda function: jax.jit(function, static_argnames=static_argnames, compiler_options=_OPTIONS)
