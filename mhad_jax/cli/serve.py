"""mhad-jax serve --manifest=benchmark.toml --state=DIR [--port=8000]"""

import importlib.util
import logging
import os
import signal

from mhad_jax.cli import runtime
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError
lazy from mhad_jax.server.serving import serve
lazy from mhad_jax.server.state import Limits


def define(options: Options) -> None:
    options.text("manifest", "A TOML file with the test sets.")
    options.text("state", "The folder for the database and the uploads.")
    options.text("host", "The address to listen on. For other machines, put a TLS proxy in front.", "127.0.0.1")
    options.integer("port", "0 picks a free one.", 8000)
    options.integer("daily_quota", "Submissions for each team and test set in a day, by UTC.", 5, least=1)
    options.integer("total_quota", "The same in all.", 50, least=1)
    options.integer("upload_limit_mb", "The largest file, in MiB.", 512, least=1)
    options.number("time_limit", "Seconds that scoring one file may take.", 120)
    options.integer("memory_limit_mb", "The scoring process's memory, labels included, in MiB.", 8192, least=1)


def run(options: Options) -> None:
    options.require("manifest", "state")
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "python_multipart", "psutil"))):
        raise InputError('this needs the server extra: in a clone, pip install ".[server]"')
    # These are for the worker; this process never starts JAX.
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (cache := runtime.private_cache()):
        os.environ.update(JAX_COMPILATION_CACHE_DIR=str(cache), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    logging.basicConfig(format="%(asctime)s %(message)s", force=True)
    logging.getLogger("mhad_jax.server").setLevel(logging.INFO)
    quotas, upload, memory = (
        (options.daily_quota, options.total_quota),
        options.upload_limit_mb,
        options.memory_limit_mb,
    )
    limits = Limits(*quotas, upload * 2**20, options.time_limit, memory * 2**20)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        serve(
            options.manifest,
            options.state,
            options.host,
            options.port,
            limits,
            lambda url: print(f"Serving at {url}", flush=True),
        )
    except KeyboardInterrupt:
        print("Stopped. What is queued will be scored at the next start.")
