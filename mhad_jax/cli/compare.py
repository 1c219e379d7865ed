"""mhad-jax compare --ground_truth=GT.json A.json B.json ...
mhad-jax compare --data=DATA A.npy B.npy ...
mhad-jax compare --targets=T.npy [--observed=O.npy --labels=L.npz] A.npy B.npy ...
mhad-jax compare --manifest=benchmark.toml    (with test sets of its own: the whole table)
"""

from typing import Any

from mhad_jax.cli import motion_data, outputs, pose_data, runtime
from mhad_jax.cli.options import Options
from mhad_jax.cli.read_ahead import ReadAhead, read_ahead
from mhad_jax.core.errors import InputError
lazy from mhad_jax.core.bootstrap import Bootstrap
lazy from mhad_jax.core.comparison import rank
lazy from mhad_jax.leaderboard import Manifest, read_manifest, score_manifest
lazy from mhad_jax.leaderboard.scoring import scorecards_of, settled_task
lazy from mhad_jax.report import page, sections
lazy from mhad_jax.report.tables import board as board_tables
lazy from mhad_jax.report.tables import comparison as comparison_tables

_FOR_THE_TABLE = ("intervals", "order", "fresh")


def define(options: Options) -> None:
    options.takes_files = True
    options.text("manifest", "A TOML file of submissions and, if you like, test sets.")
    options.integer("resamples", "Bootstrap resamples; 0 for no intervals.", 1000)
    options.integer("seed", "Seeds the resamples.", 0)
    options.number("confidence", "The intervals' level.", 0.95)
    pose_data.define_resampling(options)
    options.switch("intervals", "For the whole table: show intervals, as --resamples does too.")
    options.choice("order", ("score", "manifest"), "For the whole table: the order of its rows.", "score")
    options.switch("fresh", "For the whole table: neither use nor keep earlier scores.")
    outputs.define(options, "report", "markdown", "csv", "latex")
    options.switch("show_labels", "With --report: draw examples, which reveal the ground truth.")
    pose_data.define(options)
    motion_data.define(options)


def run(options: Options) -> None:
    manifest = read_manifest(options.manifest, options.files)
    if not manifest.submissions:
        raise InputError("name the submissions' files, or give --manifest")
    outputs.check(options, manifest.inputs(), [x for each in manifest.submissions for x in each.files.values()])
    of_poses = [each.name for each in manifest.test_sets if each.kind == "pose"] + [""] * bool(options.ground_truth)
    detections = [each.files[name] for name in of_poses for each in manifest.submissions if name in each.files]
    in_threads = _resamples(options, manifest) > 0 and bool(manifest.test_sets or not options.report)
    with read_ahead(detections, in_threads=in_threads) as ahead:
        # For the whole table, it is not yet known which scores are in the cache.
        ahead.start(detections if options.fresh or not manifest.test_sets else ())
        failures = (_whole_table if manifest.test_sets else _one_test_set)(options, manifest, ahead)
    if failures:
        raise InputError("these could not be scored:" + "".join(f"\n  {reason}" for reason in failures))


def _resamples(options: Options, manifest: Manifest) -> int:
    """The whole table has intervals only on request."""
    return options.resamples if options.intervals or options.given("resamples") or not manifest.test_sets else 0


def _whole_table(options: Options, manifest: Manifest, ahead: ReadAhead) -> list[str]:
    flags = "ground_truth", "show_labels", "resample_by", *pose_data.FLAGS, *motion_data.FLAGS
    options.forbid(flags, "with a manifest that has test sets; set it there")
    is_all_pose = all(each.kind == "pose" for each in manifest.test_sets)
    runtime.start(options, accelerators="if asked" if is_all_pose else "yes")
    folder = None if options.fresh else runtime.private_cache()
    board = score_manifest(
        manifest,
        resamples=_resamples(options, manifest),
        seed=options.seed,
        confidence=options.confidence,
        ranked=options.order == "score",
        cache=folder and folder / "scores",
        mapper=ahead.map,
    )
    tables = board_tables.tables(board)
    outputs.publish(options, board, outputs.BOARD_HEADING, tables, tables[:1])
    return [reason for own in board.failures.values() for reason in own.values()]


def _one_test_set(options: Options, manifest: Manifest, ahead: ReadAhead) -> list[str]:
    options.forbid(_FOR_THE_TABLE, "without test sets in the manifest")
    options.forbid(() if options.report else ("show_labels", "fields"), "without --report")
    if not (options.ground_truth or options.data or options.targets):
        raise InputError("give --ground_truth for poses, or --data or --targets for motion")
    options.forbid(
        *(
            (motion_data.FLAGS, "with --ground_truth")
            if options.ground_truth
            else (pose_data.FLAGS, "without --ground_truth")
        )
    )
    test_set: Any = (pose_data if options.ground_truth else motion_data).test_set(options)
    runtime.start(options, accelerators="if asked" if options.ground_truth else "yes")
    bootstrap, listed = Bootstrap(options.resamples, options.seed, options.confidence), list(manifest.submissions)
    task, drawn = settled_task(test_set, listed), None
    if options.report:
        task = task if options.ground_truth else test_set.varied(task, {"by_joint": True, "per_sequence": True})
        scored = {each.name: (test_set.varied(task, each.settings_for(test_set)), each.files[""]) for each in listed}
        drawn = sections.ComparisonReport(options.show_labels or bool(options.photographs), options.photographs, scored)
    outcomes = scorecards_of(
        test_set, task, listed, bootstrap, mapper=ahead.map, on_result=drawn.add if drawn else None
    )
    comparison = rank(task, outcomes, bootstrap).with_details({each.name: each.details for each in listed})
    outputs.publish(
        *(options, comparison, comparison_tables.heading(comparison), comparison_tables.tables(comparison)),
        comparison_tables.leaderboards(comparison),
        report=lambda: page.render(drawn.sections(comparison) if drawn else []),
        csv=comparison_tables.leaderboard(comparison, list(comparison.units)).to_csv,
    )
    return list(comparison.failures.values())
