"""Choosing a command, parsing its flags, and turning faults into messages."""

import ctypes
import gc
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags

from mhad_jax import __version__
from mhad_jax.cli import outputs
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError, printable

COMMANDS = {
    "demo": "Score built-in synthetic motion and poses",
    "motion": "Score motion predictions: MSE and MPJPE beside zero velocity",
    "pose": "Score pose detections: OKS AP and AR, and LiCC",
    "compare": "Rank submissions with bootstrap intervals, or make a benchmark's whole table",
    "validate": "Check a submission without its labels",
    "listing": "Write a ground truth's images without its labels, for `validate`",
    "download": "Fetch and verify the UTD-MHAD skeletons",
    "windows": "Export observed frames, targets and labels for a model of your own",
    "train": "Train a motion model",
    "adapt": "Adapt a trained model to new people",
    "predict": "Run a trained model on your arrays",
    "stages": "Score continual learning from a prediction file for each stage",
    "serve": "Run a submission server for hidden test labels",
    "token": "Make or revoke a team's token for it",
    "submit": "Send it a file",
    "close": "End its submissions, and show the private scores",
    "export": "Write its table, or back it up",
}
_HELP_FLAGS = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
BAD_INPUT, INTERRUPTED = 2, 130
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def run_and_exit() -> NoReturn:
    """The program's entry point."""
    _handler = _name_the_cause_of_bus_errors()  # It must outlive the command.
    # Importing and tracing make many objects and little garbage. Looking for it is a fifth of a short run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    if status == INTERRUPTED:
        os._exit(status)  # An orderly exit crashes if XLA is still compiling.
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, flags.Error) as error:
        return _fail(str(error), BAD_INPUT)
    except OSError as error:
        return _fail(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error), BAD_INPUT
        )
    except MemoryError:
        return _fail("there is not enough memory for this input", BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted; no file was left half written", INTERRUPTED)
    return 0


def _run(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(f"mhad-jax {__version__}")
        return
    try:
        expanded = flags.FlagValues().read_flags_from_files(arguments)
    except UnicodeDecodeError:
        raise InputError("a flag file must be text in UTF-8") from None
    name = next((argument for argument in expanded if not argument.startswith("-")), None)
    wants_help = bool(_HELP_FLAGS.intersection(expanded))
    if name in (None, "help"):
        listing = "".join(f"\n  {command:<10}{summary}" for command, summary in COMMANDS.items())
        print(
            f"Usage: mhad-jax COMMAND [--flag=value ...] [--flagfile=FILE]\n{listing}\n\nSee mhad-jax COMMAND --help."
        )
        if expanded and not (wants_help or name):
            raise InputError("name a command")
        return
    if name not in COMMANDS:
        raise InputError(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}")
    expanded.remove(name)
    command, options = importlib.import_module(f"mhad_jax.cli.{name}"), Options()
    command.define(options)
    if wants_help:
        print(f"{COMMANDS[name]}.\n\n{command.__doc__}\n{options.describe()}")
    else:
        options.parse(expanded)
        _refuse_repeated_inputs(arguments)
        options.flag_files = [each.partition("=")[2] for each in arguments if each.startswith("--flagfile=")]
        command.run(options)


def _refuse_repeated_inputs(arguments: list[str]) -> None:
    """absl lets the last one win, so a file would silently go unscored. A flag file may be overridden."""
    origins: dict[str, int | None] = {}
    for position, argument in enumerate(arguments):
        words, origin = [argument], None
        if re.match(r"--?flagfile(=|$)", argument):
            words, origin = (
                flags.FlagValues().read_flags_from_files(arguments[position:][: 2 - ("=" in argument)]),
                position,
            )
        for name in (word.lstrip("-").partition("=")[0] for word in words if word.startswith("-")):
            if name in (*outputs.INPUT_FILES, *outputs.INPUT_FOLDERS) and origins.get(name, -1) in (None, origin):
                raise InputError(f"--{name} is given twice; to score several files, use `mhad-jax compare`")
            origins[name] = origin


def _name_the_cause_of_bus_errors() -> Any:
    """Reading a mapped file that has been cut short raises SIGBUS, which only a handler in C's sense can answer."""

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def stop(_: int) -> None:
        os._exit(_fail("an input file was changed while it was being read; run again once it is saved", BAD_INPUT))

    if os.name == "posix":
        ctypes.CDLL(None).signal(signal.SIGBUS, stop)
    return stop


def _fail(message: str, status: int) -> int:
    outputs.show("mhad-jax: " + "\n  ".join(map(printable, message.split("\n  "))) + "\n", sys.stderr)
    return status
