"""Compiles programs for an H100 with XLA's real GPU compiler, which needs no GPU, and counts what they would launch."""

import dataclasses
import functools
import math
import re
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# An H100 SXM, with figures from XLA's own description of it.
_TARGET = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  device_memory_size: 84929347584
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA"
dnn_version_info { major: 9 minor: 7 }
runtime_version { major: 12 minor: 9 patch: 0 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "partition-id", "after-all", "opt-barrier"}
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*)$")


@dataclasses.dataclass(frozen=True)
class Cost:
    """
    launches: Kernels and copies, with a loop's counted once for each trip, and a sort's once for each stage.
    waits: Loops of unknown length and branches, at each of which the host would wait for the device.
    reads: The most kernels that any large input is an operand of, leaving out those that only slice it.
    """

    launches: int
    waits: int
    reads: int
    temporary_bytes: int
    input_bytes: int


@functools.cache
def devices(count):
    return topologies.get_topology_desc(platform="cuda", target_config=_TARGET, topology=f"1x1x{count}").devices


def cost(function, *arguments, cards=1, split=(), **jit_options):
    """The arguments whose positions are in `split` are sharded over the cards."""
    mesh = Mesh(np.array(devices(cards)), ("data",))

    def form(position, leaf):
        sharding = NamedSharding(mesh, PartitionSpec("data") if position in split else PartitionSpec())
        return jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype), sharding=sharding)

    forms = [jax.tree.map(functools.partial(form, i), argument) for i, argument in enumerate(arguments)]
    with tempfile.TemporaryDirectory() as dump:
        compiled = jax.jit(function, **jit_options).lower(*forms).compile({"xla_dump_to": dump})
        kernels = "".join(path.read_text() for path in Path(dump).glob("*thunk_sequence.txt"))
    bodies = _computations(compiled.as_text())
    memory = compiled.memory_analysis()
    launches, waits = _launches(bodies, "ENTRY")
    # A sort is one instruction but many kernels, which only the list of what is launched shows.
    launches += max(0, len(re.findall(r": k(?!While|Conditional)", kernels)) - _launches(bodies, "ENTRY", False)[0])
    return Cost(launches, waits, _reads(bodies), memory.temp_size_in_bytes, memory.argument_size_in_bytes)


def _computations(text):
    bodies = {}
    for line in text.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            body = bodies["ENTRY" if header[1] else header[2]] = []
        elif bodies and (instruction := _INSTRUCTION.match(line)):
            body.append(instruction.groups())
    return bodies


def _launches(bodies, name, repeat=True):
    launches = waits = 0
    for _, _, operation, rest in bodies[name]:
        if operation in ("while", "call"):
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
            inner = _launches(bodies, re.search(r"(?:body|to_apply)=%([\w.-]+)", rest)[1], repeat)
            launches += inner[0] * (int(trips[1]) if trips and repeat else 1)
            waits += inner[1] + (operation == "while" and not trips)
        elif operation == "conditional":
            waits += 1
        elif operation not in _FREE and not operation.endswith("-done"):
            launches += 1
    return launches, waits


def _reads(bodies):
    def size(shape):
        return math.prod(map(int, re.findall(r"\d+", re.search(r"\[(.*?)\]", shape)[1])))

    def readers(body, name, total):
        """How much of `name` each instruction reads, in all."""
        read = 0
        for user, shape, operation, rest in body:
            operands = re.findall(r"%([\w.-]+)", rest.partition(")")[0])
            if name not in operands:
                continue
            if operation == "bitcast":
                read += readers(body, user, total)
            elif operation == "fusion":
                inner = bodies[re.search(r"calls=%([\w.-]+)", rest)[1]]
                position = f"{operands.index(name)})"
                parameter = next(x[0] for x in inner if x[2] == "parameter" and x[3].startswith(position))
                read += min(1, readers(inner, parameter, total))
            else:
                read += size(shape) / total if operation in ("slice", "gather") else 1
        return read

    inputs = [(name, size(shape)) for name, shape, operation, _ in bodies["ENTRY"] if operation == "parameter"]
    largest = max(total for _, total in inputs)
    return round(max(readers(bodies["ENTRY"], name, total) for name, total in inputs if total == largest))
