"""mhad-jax compare --ground_truth=GT.json A.json B.json ...
mhad-jax compare --data=DIR A.npy B.npy ...
mhad-jax compare --targets=T.npy [--observed=O.npy --labels=L.npz] A.npy B.npy ...
"""

from typing import TYPE_CHECKING, Any

from mhad_jax.cli import motion_data, outputs, pose_data, runtime
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError

if TYPE_CHECKING:
    from mhad_jax.core.comparison import Comparison


def define(options: Options) -> None:
    options.takes_files = True
    options.text("manifest", "A TOML file of submissions with their method, backbone, input_size and training_set.")
    options.integer("resamples", "Bootstrap resamples; 0 for no intervals.", 1000)
    options.integer("seed", "Seeds the resamples.", 0)
    options.number("confidence", "The intervals' level.", 0.95)
    outputs.define(options, "report", "markdown", "csv", "latex")
    options.switch("show_labels", "With --report: draw examples, which reveal the ground truth.")
    pose_data.define(options)
    motion_data.define(options)


def run(options: Options) -> None:
    from mhad_jax.cli.manifest import named_submissions

    submissions = named_submissions(options.files, options.manifest)
    files = {name: submission.file for name, submission in submissions.items()}
    options.forbid(() if options.report else ("show_labels",), "without --report")
    outputs.check(options, files.values())
    runtime.start(options, accelerators="if asked" if options.ground_truth else "yes")
    from mhad_jax.report.tables import comparison as comparison_tables

    bootstrap = {"resamples": options.resamples, "seed": options.seed, "confidence": options.confidence}
    comparison, report = (_pose if options.ground_truth else _motion)(options, files, bootstrap)
    comparison = comparison.with_details({name: submission.details for name, submission in submissions.items()})
    boards = comparison_tables.leaderboards(comparison)
    outputs.publish(
        *(options, comparison, comparison_tables.heading(comparison), comparison_tables.tables(comparison)),
        report=lambda: report.render(comparison),
        markdown=lambda: "\n".join(board.to_markdown() for board in boards),
        csv=comparison_tables.leaderboard(comparison, list(comparison.units)).to_csv,
        latex=lambda: "\n".join(board.to_latex() for board in boards),
    )
    if comparison.failures:
        raise InputError("the others were scored, but not: " + "; ".join(comparison.failures.values()))


def _pose(options: Options, files: dict[str, str], bootstrap: dict[str, Any]) -> tuple["Comparison", Any]:
    from mhad_jax import pose

    options.forbid(motion_data.FLAGS, "with --ground_truth")
    report = None
    if options.report:
        from mhad_jax.report.sections import PoseComparisonReport

        report = PoseComparisonReport(options.photographs, options.show_labels or bool(options.photographs))
    else:
        options.forbid(("fields",), "without --report")
    arguments: dict[str, Any] = bootstrap | pose_data.arguments(options) | {"reading": pose_data.reading(options)}
    return pose.compare(
        pose_data.read_truth(options), files, on_result=report.add if report else None, **arguments
    ), report


def _motion(options: Options, files: dict[str, str], bootstrap: dict[str, Any]) -> tuple["Comparison", Any]:
    from mhad_jax import motion

    if not (options.data or options.targets):
        raise InputError("give --ground_truth for poses, or --data or --targets for motion")
    options.forbid(pose_data.FLAGS, "without --ground_truth")
    reference, report = motion_data.reference(options), None
    arguments: dict[str, Any] = (
        bootstrap | reference.arguments | dict.fromkeys(("by_joint", "per_sequence"), bool(options.report))
    )
    if options.report:
        from mhad_jax.report.sections import MotionComparisonReport

        report = MotionComparisonReport(
            files, reference.targets, options.layout, reference.settings, options.show_labels
        )
    comparison = motion.compare(files, reference.targets, on_result=report.add if report else None, **arguments)
    comparison.settings.update(reference.settings)
    comparison.notes.extend(reference.notes)
    return comparison, report
