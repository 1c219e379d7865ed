"""Compiling the host schedule's programs, which is nearly all of a first call."""

import os
from collections.abc import Callable
from typing import Any

import jax

# These programs are short loops over arrays, which run no faster for more of the compiler's effort.
_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # Later releases have only the emitters that are slower to compile.
    _OPTIONS |= {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": os.cpu_count() or 1}


def program(*static_argnames: str) -> Callable[[Callable[..., Any]], Any]:
    """`jit` for a function that only the host calls; but not for `reduce_together`, which it would keep to one core."""
    return lambda function: jax.jit(function, static_argnames=static_argnames, compiler_options=_OPTIONS)
