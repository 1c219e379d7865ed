"""Typed settings for training and adaptation. The defaults are those of configs/default.toml and adapt.toml."""

import tomllib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.data.dataset import Dataset
from mhad_jax.data.windows import Name
from mhad_jax.io.toml_files import convert, read_toml
from mhad_jax.models import EnsembleConfig, ModelConfig
from mhad_jax.models.base import Rate, Settings, Weight

Steps = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Interval = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Seed = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Optimiser(Settings, frozen=True):
    """AdamW with a linear warm-up and a cosine decay to 0."""

    steps: Steps = 7400
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=2**16)] = 256
    learning_rate: Weight = 0.002
    warmup_share: Rate = 0.03
    weight_decay: Weight = 0.4
    gradient_clip: Annotated[float, msgspec.Meta(gt=0)] = 1.0


class Augmentation(Settings, frozen=True):
    """Each is the most that a window is changed by; 0 turns it off.

    Attributes:
        mirror: The probability of swapping left and right.
        speed: The change in pace, as a natural logarithm.
        blend: The share of another window that is mixed into the trunk, each arm and the legs.
        amplitude: The change in how far the body moves from its recording's first pose, as a fraction.
        bone_length, scale: The change in each bone's length, and in the whole body's size, as fractions.
        joint_shift: A constant shift of each bone along each axis, in metres.
        yaw: The turn about the vertical, in radians.
    """

    mirror: Rate = 0.3
    speed: Rate = 0.25
    blend: Rate = 0.4
    amplitude: Rate = 0.2
    bone_length: Rate = 0.15
    joint_shift: Rate = 0.02
    scale: Rate = 0.1
    yaw: Weight = 0.3


class TrainConfig(Settings, frozen=True):
    """With no `subjects`, the data set's train split is used, less any `validation_subjects`."""

    seed: Seed = 0
    subjects: tuple[Name, ...] = ()
    validation_subjects: tuple[Name, ...] = ()
    log_every: Interval = 100
    checkpoint_every: Interval = 1000
    model: ModelConfig = EnsembleConfig()
    optimiser: Optimiser = Optimiser()
    augmentation: Augmentation = Augmentation()

    def __post_init__(self) -> None:
        if set(self.subjects) & set(self.validation_subjects):
            raise InputError("a subject cannot be in both `subjects` and `validation_subjects`")

    def for_data(self, dataset: Dataset) -> TrainConfig:
        """With its subjects spelt out. Nobody in the test split may train or validate."""
        validation = dataset.named(self.validation_subjects)
        training = dataset.named(self.subjects) or tuple(x for x in dataset.subjects("train") if x not in validation)
        if tested := [each for each in (*training, *validation) if each in dataset.splits.get("test", ())]:
            raise InputError(f"subjects {tested} are in {dataset.name}'s test split, so they may not train or validate")
        if not training:
            raise InputError("every subject of the train split is held out for validation, so none is left to train on")
        return msgspec.structs.replace(self, subjects=training, validation_subjects=validation)


class AdaptConfig(Settings, frozen=True):
    """How to fine-tune a trained model on one person.

    Attributes:
        strategy: Train the "decoder" alone or "all" weights; or all, held back by "replay" or "ewc". By
            default "replay" when one model meets people in turn, and otherwise "all".
        replay_share: The share of each batch that replay draws from earlier people.
        ewc_weight: The strength of EWC's pull towards the earlier weights.
        enough_windows: With fewer windows to adapt on, only that fraction of the change in weights is
            kept; otherwise a few recordings would spoil all other actions. Replay needs no such care.
    """

    strategy: Literal["decoder", "all", "replay", "ewc"] | None = None
    seed: Seed = 0
    replay_share: Rate = 0.5
    ewc_weight: Weight = 0.003
    enough_windows: Interval = 1000
    optimiser: Optimiser = Optimiser(steps=200, batch_size=256, learning_rate=0.001, warmup_share=0.1, weight_decay=0.2)
    augmentation: Augmentation = Augmentation(
        mirror=0, speed=0.1, blend=0.2, amplitude=0.15, bone_length=0.05, joint_shift=0.01, scale=0.05, yaw=0.1
    )

    def or_else(self, strategy: Any) -> AdaptConfig:
        return msgspec.structs.replace(self, strategy=self.strategy or strategy)


def load_config[Config: (TrainConfig, AdaptConfig)](
    kind: type[Config], path: PathLike | None = None, overrides: Iterable[str] = ()
) -> Config:
    """The defaults, overlaid with a TOML file and then with overrides such as "optimiser.steps=100"."""
    table = msgspec.to_builtins(kind())
    sources = [] if path is None else [str(path)]
    if path is not None:
        _overlay(table, read_toml(path))
    for override in overrides:
        _overlay(table, _parse_override(override))
        sources.append(override)
    return convert(table, kind, " with ".join(sources))


def _parse_override(override: str) -> dict[str, Any]:
    key, _, value = override.partition("=")
    # A shell strips the quotes that TOML wants around a word.
    is_word = value.isidentifier() and value not in ("true", "false")
    try:
        return tomllib.loads(f'{key} = "{value}"' if is_word else override)
    except tomllib.TOMLDecodeError:
        raise InputError(f"{override!r} is not a setting; write it like optimiser.steps=100") from None


def _overlay(table: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        own = table.get(key)
        if isinstance(own, dict) and isinstance(value, dict) and value.get("kind", own.get("kind")) == own.get("kind"):
            _overlay(own, value)
        else:
            table[key] = value
