"""The loss curve of a training run."""

from typing import Any

from mhad_jax.io.plotting import Picture, drawing


def loss_curve(log: list[dict[str, Any]]) -> Picture:
    panels = {"loss": "Training loss (m)", "validation_mse": "Validation MSE (cm²)"}
    panels = {name: label for name, label in panels.items() if name in log[-1]}
    picture = Picture("Loss curve")
    with drawing(picture, 5 * len(panels), 3.4) as figure:
        for axes, (name, label) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            known = [entry for entry in log if entry.get(name) is not None]
            axes.plot([entry["step"] for entry in known], [entry[name] for entry in known], marker=".")
            axes.set(xlabel="Training (steps)", ylabel=label)
    return picture
