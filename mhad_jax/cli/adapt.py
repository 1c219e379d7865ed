"""mhad-jax adapt --data=DIR --checkpoint=WORKDIR --workdir=NEW_DIR [--continual]
mhad-jax adapt --checkpoint=WORKDIR --workdir=NEW_DIR A.npy B.npy ... [--held_out=C.npy]

The first adapts on trial 1 of each action and scores trials 2 to 4. The second adapts to
recordings of your own, each (frames, 20, 3).
"""

from pathlib import Path

from mhad_jax.cli import motion_data, outputs, runtime, train
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import new_folder


def define(options: Options) -> None:
    options.takes_files = True
    motion_data.define_data(options)
    options.text("checkpoint", "The general model's workdir.")
    options.text("workdir", "A new folder for the adapted checkpoints and result.json.")
    options.choice("strategy", ("decoder", "all", "replay", "ewc"), "Short for --set=strategy=NAME; all by default.")
    train.define_config(options)
    options.listing(
        "subjects", "Whom to adapt to, in order. Use 7, after `train --validate`, to choose settings.", "2,4,6,8"
    )
    options.listing("amounts", "Also adapt on only this many recordings; 0 for none.", "3,9,18")
    options.switch("continual", "One model meets the subjects one after another.")
    options.listing("held_out", "With your own recordings: others, to score on.")
    options.choice("unit", motion_data.UNITS, "With your own recordings: their unit, if not metres.")
    motion_data.define_layout(options)
    outputs.define(options)


def run(options: Options) -> None:
    options.require("checkpoint", "workdir", *(() if options.files else ("data",)))
    if options.files:
        options.forbid(("subjects", "amounts", "continual"), "with recordings of your own")
    else:
        options.forbid(("held_out", "unit", "layout"), "without recordings of your own")
        options.forbid(("amounts",) if options.continual else (), "with --continual")
    subjects, workdir = options.integers("subjects"), Path(options.workdir)
    if not subjects or len(set(subjects)) < len(subjects) or not set(subjects) <= set(range(1, 9)):
        raise InputError("--subjects takes distinct numbers from 1 to 8")
    outputs.check(options)
    with new_folder(workdir) as folder:
        _adapt(options, subjects, folder)


def _adapt(options: Options, subjects: list[int], folder: Path) -> None:
    runtime.start(options)
    from mhad_jax import training
    from mhad_jax.data.recordings import read_recordings
    from mhad_jax.data.utd_mhad import read_split
    from mhad_jax.data.windows import Recording
    from mhad_jax.report.tables.training import adaptation_tables
    from mhad_jax.training import adaptation, studies

    notes: list[str] = []

    def of_subjects(wanted: list[int]) -> list[Recording]:
        split = read_split(options.data, wanted, allow_subset=options.allow_subset)
        notes.extend(split.notes)
        return split.recordings

    def of_files(paths: list[str]) -> list[Recording]:
        return [each for path in paths for each in read_recordings(path, unit=options.unit, layout=options.layout)]

    config = training.load_config(training.AdaptConfig, options.config, train.overrides(options))
    general = training.load_checkpoint(options.checkpoint)
    remembers = config.strategy in adaptation.NEEDS_MEMORY and options.data
    memory = [of_subjects(list(general.description.config.subjects))] if remembers else []
    people = [] if options.files else studies.people_of(of_subjects(subjects), subjects, general)
    if options.files:
        result = studies.adapt_to_own(
            general, of_files(options.files), of_files(options.held_out), config, memory, folder
        )
    elif options.continual:
        result = studies.adapt_in_turn(general, people, config, memory, folder, progress=True)
    else:
        result = studies.adapt_to_each(
            general, people, config, memory, folder, amounts=options.integers("amounts"), progress=True
        )
    result.notes.extend(notes)
    result.save(folder / "result.json")
    outputs.publish(
        options,
        result,
        f"Adapted with the {config.strategy} strategy; checkpoints are in {options.workdir}.",
        adaptation_tables(result),
    )
