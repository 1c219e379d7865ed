import jax
import pytest

from mhad_jax import training

TINY = [
    "model.mlp.width=32",
    "model.mlp.layers=2",
    "model.gru.width=16",
    "optimiser.steps=200",
    "optimiser.batch_size=64",
    "optimiser.learning_rate=0.01",
    "log_every=50",
    "checkpoint_every=50",
]


def pytest_itemcollected(item):
    if "trained" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def libraries_broadcast_ranks():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(scope="session")
def tiny():
    """Overrides for a model that trains in a second."""
    return TINY


@pytest.fixture(scope="session")
def trained(synthetic_files, tmp_path_factory):
    """The workdir of a finished run on the synthetic odd subjects."""
    workdir = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch, jax.numpy_rank_promotion("allow"):
        patch.setattr("mhad_jax.data.utd_mhad.checksums", lambda: synthetic_files[1])
        training.train(synthetic_files[0], workdir, training.load_config(training.TrainConfig, overrides=TINY))
    return workdir
