"""Keeping a command from taking more of a host's GPUs than it needs."""

import json
import os
import socket
from pathlib import Path
from typing import Any

import jax
from jax._src.distributed import global_state

_VISIBLE = "jax_cuda_visible_devices"


def own_gpus(hosts: list[Any], process: int, gpus: int) -> list[int]:
    """An equal share of `gpus` among the processes whose entry in `hosts` is the same. If too few, they take turns."""
    peers = [number for number, host in enumerate(hosts) if host == hosts[process]]
    each = max(1, gpus // len(peers))
    return [(peers.index(process) * each + i) % gpus for i in range(each)]


def share_gpus(timeout_seconds: int) -> None:
    """Call it once the processes have met, and before any touches a device. A scheduler's choice stands."""
    # Public collectives would start every GPU, so the processes talk through the coordinator's own store.
    client: Any = global_state.client
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    client.key_value_set(f"mhad_jax/host/{global_state.process_id}", json.dumps([socket.gethostname(), listed]))
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")) if listed is None else list(filter(None, listed.split(","))))
    if gpus and jax.config.values[_VISIBLE] == "all":
        keys = (f"mhad_jax/host/{number}" for number in range(global_state.num_processes))
        hosts = [client.blocking_key_value_get(key, 1000 * timeout_seconds) for key in keys]
        if hosts.count(hosts[global_state.process_id]) > 1:
            jax.config.update(_VISIBLE, ",".join(map(str, own_gpus(hosts, global_state.process_id, gpus))))
