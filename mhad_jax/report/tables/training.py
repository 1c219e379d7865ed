"""Training and adaptation results as tables."""

from mhad_jax.core.results import Result
from mhad_jax.data.people import SCORES, TRANSFER, AdaptationResult
from mhad_jax.report.tables.motion import horizon_tables
from mhad_jax.report.tables.table import Table


def training_tables(result: Result) -> list[Table]:
    header = ["Steps", "Last loss (m)", "Validation MSE (cm²)", "Its zero velocity (cm²)"]
    return [Table("Training", header, [list(result.metrics.values())], decimals=4)]


def adaptation_tables(result: AdaptationResult) -> list[Table]:
    people = {**{str(subject): row for subject, row in result.by_subject.items()}, "All": result.metrics}
    rows = [[name, row["windows"], *(row[score] for score in SCORES)] for name, row in people.items()]
    tables = [
        Table(
            "MSE on held-out recordings (cm²)", ["Subject", "Windows", "Adapted", "Unadapted", "Zero velocity"], rows, 2
        )
    ]
    titles = dict(zip(SCORES, ("Adapted MSE (cm²)", "Unadapted MSE (cm²)", "Zero-velocity MSE (cm²)"), strict=True))
    tables += horizon_tables(result.horizons, titles, result.settings.get("frame_rate"))
    if result.by_amount:
        rows = [[amount, row["frames"], row["mse"]] for amount, row in result.by_amount.items()]
        tables.append(Table("Against the amount of adaptation data", ["Recordings", "Frames", "MSE (cm²)"], rows, 2))
    if result.matrix:
        header = ["Subject", "General", *(f"After {subject}" for subject in result.matrix)]
        tables.append(
            Table("MSE by stage (cm²)", header, [[str(s), *errors] for s, errors in result.matrix.items()], 2)
        )
        header = [
            "Forgetting (lower is better)",
            "Backward transfer (higher is better)",
            "Forward transfer (higher is better)",
        ]
        tables.append(Table("Continual learning (cm²)", header, [[result.metrics[name] for name in TRANSFER]], 2))
    return tables
