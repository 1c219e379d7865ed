"""What papers report, with masks and horizons, against plain loops in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import accelerator_branches

from mhad_jax import InputError, motion

RNG = np.random.default_rng(0)
TARGETS = RNG.normal(size=(9, 6, 4, 3)).astype(np.float32)
PREDICTIONS = TARGETS + RNG.normal(0, 0.1, TARGETS.shape).astype(np.float32)
SAMPLES = TARGETS[:, None] + RNG.normal(0, 0.3, (9, 5, 6, 4, 3)).astype(np.float32)
OBSERVED = (np.arange(9)[:, None, None, None] // 3 + RNG.normal(0, 0.09, (9, 2, 4, 3))).astype(np.float32)
MASK = (RNG.random((9, 6, 4)) < 0.8) | (np.arange(4) == 1)
LAGS = {"velocity_error": 1, "acceleration_error": 2}
NAMES = ["mse", "mpjpe", "root_mpjpe", "n_mpjpe", *LAGS, "pck"]
SAMPLED = ["ade", "fde", "apd", "mmade", "mmfde"]


def by_loops(name, predictions=PREDICTIONS, mask=None):
    """(N, T, K), NaN for what does not count. The root is joint 1."""
    mask = np.broadcast_to(True if mask is None else mask, TARGETS.shape[:3])
    p, t, values, lag = predictions.astype(float), TARGETS.astype(float), np.full(mask.shape, np.nan), LAGS.get(name, 0)
    for n, f, k in np.ndindex(mask.shape):
        if f < lag or not mask[n, f - lag : f + 1, k].all():
            continue
        error, kept = p[n, :, k] - t[n, :, k], mask[n, f]
        offset = {
            "root_mpjpe": error[f] - (p[n, f, 1] - t[n, f, 1]),
            "n_mpjpe": p[n, f, k] * (t[n, f, kept] * p[n, f, kept]).sum() / (p[n, f, kept] ** 2).sum() - t[n, f, k],
            "velocity_error": error[f] - error[f - 1],
            "acceleration_error": error[f] - 2 * error[f - 1] + error[f - 2],
        }.get(name, error[f])
        distance = np.sqrt(offset @ offset)
        values[n, f, k] = distance**2 / 3 if name == "mse" else distance <= 0.15 if name == "pck" else distance
    return values


def sampled_by_loops(samples, targets=TARGETS, observed=OBSERVED, threshold=0.5):
    def distances(n, other):
        return np.array(
            [[np.linalg.norm(a - b) for a, b in zip(x, targets[other], strict=True)] for x in samples[n].astype(float)]
        )

    rows = []
    for n in range(len(samples)):
        alike = [m for m in range(len(samples)) if np.linalg.norm(observed[n, -1] - observed[m, -1]) < threshold]
        best = {m: (distances(n, m).mean(1).min(), distances(n, m)[:, -1].min()) for m in alike}
        pairs = [np.linalg.norm(a - b) for a, b in itertools.combinations(samples[n].astype(float), 2)]
        rows.append([*best[n], np.mean(pairs or 0), *np.mean([*best.values()], 0)])
    return dict(zip(SAMPLED, np.array(rows).T, strict=True))


@pytest.mark.parametrize("name", NAMES[2:])
def test_kernels(name):
    options = {"root_mpjpe": {"root": 1}, "pck": {"threshold": 0.15}}.get(name, {})
    for mask, predictions in ((None, PREDICTIONS), (MASK, np.where(MASK[..., None], PREDICTIONS, np.nan))):
        found = getattr(motion, name)(predictions, TARGETS, mask, **options)
        np.testing.assert_allclose(found, np.nanmean(by_loops(name, mask=mask), (1, 2)), 1e-5)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_every_table_with_masks_and_lengths(tmp_path, scored):
    lengths, action = np.array([6, 3, 6, 0, 4, 5, 6, 3, 5]), np.array(list("aaaaaabbc"))
    counts = MASK & (np.arange(6) < lengths[:, None])[..., None]
    arrays = {
        role: np.where(counts[..., None], x, np.nan)
        for role, x in {"predictions": PREDICTIONS, "targets": TARGETS}.items()
    }
    arrays |= {"mask": MASK, "lengths": lengths}
    for role, array in arrays.items():
        np.save(tmp_path / f"{role}.npy", array)
    np.savez(tmp_path / "labels.npz", action=action)
    flags = {"metrics": ",".join(NAMES), "unit": "m", "root": 1, "horizons": "120ms,6", "frame_rate": 25}
    result = scored(
        "motion", **{role: tmp_path / f"{role}.npy" for role in arrays}, labels=tmp_path / "labels.npz", **flags
    )
    for name in NAMES:
        values = by_loops(name, mask=counts) * {"mse": 1e4, "pck": 1}.get(name, 1e3)
        by_action = [values[action == each] for each in "abc"]
        for found, expected in [
            (result["metrics"][name], np.nanmean(values)),
            (result["horizons"]["at_frame"][name]["3"], np.nanmean(values[:, 2])),
            (result["horizons"]["up_to_frame"][name]["3"], np.nanmean(values[:, :3])),
            (result["by_joint"][name], np.nanmean(values, (0, 1))),
            (result["horizons_by_label"]["action"]["b"]["at_frame"][name]["3"], np.nanmean(by_action[1][:, 2])),
            (result["mean_over_label"]["action"][name], np.mean([*map(np.nanmean, by_action)])),
            (
                result["horizons_over_label"]["action"]["at_frame"][name]["6"],
                np.nanmean([np.nanmean(x[:, 5]) for x in by_action]),
            ),
        ]:
            np.testing.assert_allclose(found, expected, 1e-5, 1e-3, err_msg=name)
    assert [result["units"][name] for name in NAMES[3:]] == ["mm", "mm/frame", "mm/frame²", "fraction"]


def test_lists_of_sequences_of_different_lengths():
    lengths = np.arange(9) % 4 + 3
    predictions, targets = (
        [x[:length] for x, length in zip(each, lengths, strict=True)] for each in (PREDICTIONS, TARGETS)
    )
    expected = np.nanmean(by_loops("mpjpe", mask=(np.arange(6) < lengths[:, None])[..., None]))
    assert motion.evaluate(predictions, targets).metrics["mpjpe"] == pytest.approx(expected, 1e-6)
    assert motion.compare({"a": predictions}, targets).metrics["a/mpjpe"] == pytest.approx(expected, 1e-6)
    with pytest.raises(InputError, match="lengths are not the same"):
        motion.evaluate(predictions[::-1], targets)


def test_the_root_counts_unless_it_is_dropped():
    values = by_loops("root_mpjpe")
    for drop, expected in {False: values.mean(), True: values[..., [0, 2, 3]].mean()}.items():
        result = motion.evaluate(
            PREDICTIONS + 5, TARGETS, metrics=["mpjpe"], root=1, root_relative=True, drop_root=drop
        )
        assert result.metrics["mpjpe"] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("axes, axis", [("TK", ()), ("T", (-1,)), ("", (-2, -1))])
def test_a_users_metric_is_not_fooled_by_padding(axes, axis):
    closeness = motion.Metric("closeness", lambda p, t: jnp.exp(-jnp.abs(p - t).max(-1)).mean(axis), "cm", True, axes)
    expected = np.exp(-np.abs(PREDICTIONS - TARGETS).max(-1)).mean()
    compared = motion.compare(
        {"far": TARGETS + 0.5, "near": PREDICTIONS}, TARGETS, metrics=[closeness, "mse"], unit="m"
    )
    assert compared.entries[0].name == "near" and compared.metrics["near/closeness"] == pytest.approx(
        100 * expected, 1e-5
    )
    state = motion.MotionAccumulator.empty(6, [closeness]).update(PREDICTIONS, TARGETS, mask=np.arange(9) < 9)
    assert state.compute()["closeness"] == pytest.approx(expected, 1e-5)


def test_sampled_kernels():
    expected = sampled_by_loops(SAMPLES)
    assert (expected["mmade"] > expected["ade"]).sum() > 4
    arguments = {"apd": (), "ade": (TARGETS,), "fde": (TARGETS,)}
    for name in SAMPLED:
        kernel, rest = jax.jit(getattr(motion, name)), arguments.get(name, (TARGETS, OBSERVED))
        np.testing.assert_allclose(kernel(SAMPLES, *rest), expected[name], 1e-5)
        spoilt = SAMPLES.copy()
        spoilt[2, 3, 4, 0, 0] = np.nan
        assert np.isnan(kernel(spoilt, *rest)).tolist() == [row == 2 for row in range(9)]
    for alone, own in ((motion.mmade, "ade"), (motion.mmfde, "fde")):
        np.testing.assert_allclose(alone(SAMPLES, TARGETS, OBSERVED, threshold=1e-9), expected[own], 1e-5)


@pytest.mark.slow
def test_accelerators_give_the_same():
    with accelerator_branches():
        test_sampled_kernels()


def test_a_window_with_more_neighbours_than_one_step_takes():
    samples, targets = np.random.default_rng(0).random((70, 3, 4, 1, 3)), np.random.default_rng(1).random((70, 4, 1, 3))
    distances = np.linalg.norm(samples[:, None] - targets[None, :, None], axis=-1)[..., 0]
    expected = distances.mean(-1).min(-1).mean(1)
    np.testing.assert_allclose(motion.mmade(samples, targets, np.zeros((70, 1, 1, 3))), expected, 1e-5)


def test_diversity_of_samples_that_nearly_coincide():
    samples = 50 * np.repeat(SAMPLES[:, :2], 3, 1) + RNG.normal(0, 1e-2, (9, 6, 6, 4, 3)).astype(np.float32)
    np.testing.assert_allclose(motion.apd(samples), sampled_by_loops(samples)["apd"], 1e-5)


def test_sampled_futures_from_files_as_dlow_scores_them(tmp_path, scored):
    observed = np.concatenate([OBSERVED, TARGETS[:, :1] + 0.2], 1)
    for role, array in {"predictions": SAMPLES, "targets": TARGETS, "observed": observed}.items():
        np.save(tmp_path / f"{role}.npy", 100 * array)
    files = {role: tmp_path / f"{role}.npy" for role in ("predictions", "targets", "observed")}
    flags = {"metrics": ",".join(SAMPLED), "unit": "cm", "root": 0, "multimodal_threshold": 5}
    result = scored("motion", "--root_relative", "--drop_root", **files, **flags, report=tmp_path / "report.html")
    still = np.repeat(observed[:, None, -1:], 6, 2)
    for prefix, samples in {"": SAMPLES, "zero_velocity_": still}.items():
        expected = sampled_by_loops(*((x - x[..., :1, :])[..., 1:, :] for x in (samples, TARGETS, observed)), 5)
        assert expected["mmade"].mean() > expected["ade"].mean()
        for name, values in expected.items():
            assert result["metrics"][prefix + name] == pytest.approx(values.mean(), 1e-5)
    assert (result["settings"]["samples"], result["units"]["ade"]) == (5, "m")


def test_sampled_futures_in_batches_and_of_different_lengths():
    expected, state = sampled_by_loops(SAMPLES), motion.MotionAccumulator.empty(6, SAMPLED[:3])
    for rows in np.arange(12).reshape(3, 4):
        state = state.update(SAMPLES[rows % 9], TARGETS[rows % 9], observed=OBSERVED[rows % 9], mask=rows < 9)
    shorter = sampled_by_loops(SAMPLES[:, :, :4], TARGETS[:, :4])
    cut = motion.evaluate(SAMPLES, TARGETS, lengths=[4] * 8 + [0]).metrics
    for name in SAMPLED[:3]:
        assert state.compute()[name] == pytest.approx(expected[name].mean(), 1e-5)
        assert cut[name] == pytest.approx(shorter[name][:8].mean(), 1e-5)
    assert state.compute()["zero_velocity_apd"] == 0


def test_compare_has_horizons_for_every_metric_and_one_number_of_samples():
    compared = motion.compare(
        {"a": PREDICTIONS}, TARGETS, metrics=["pck", "mpjpe"], unit="m", horizons=["80ms"], frame_rate=25
    )
    assert compared.metrics["a/mpjpe_at_2"] == pytest.approx(1e3 * by_loops("mpjpe")[:, 1].mean(), 1e-5)
    assert compared.columns["pck_up_to_2"].title == "3D PCK up to 80 ms"
    assert "4 samples" in motion.compare({"a": SAMPLES, "b": SAMPLES[:, :4]}, TARGETS).failures["b"]


@pytest.mark.parametrize(
    "predictions, options, cause",
    [
        (SAMPLES, {"metrics": ["mse"]}, "several samples"),
        (SAMPLES.swapaxes(0, 1), {}, "samples come first"),
        (np.repeat(SAMPLES[:, :1], 9, 1), {}, "ambiguous"),
        (SAMPLES, {"metrics": ["mmade"], "unit": "m"}, "observed"),
        (PREDICTIONS, {"metrics": ["pck"]}, "unit"),
        (PREDICTIONS, {"metrics": ["root_mpjpe"]}, "root"),
        (PREDICTIONS, {"metrics": ["root_mpjpe"], "root": 0, "mask": MASK}, "leaves out the root"),
        (PREDICTIONS, {"horizons": [80]}, "80ms"),
        (PREDICTIONS, {"horizons": ["100ms"], "frame_rate": 25}, "no frame lies"),
        (PREDICTIONS, {"horizons": ["80ms"]}, "frame_rate"),
        (PREDICTIONS, {"mask": MASK[:, 0]}, "mask needs"),
        (PREDICTIONS, {"lengths": [7] * 9}, "lengths needs"),
        (np.where(MASK[..., None], np.nan, PREDICTIONS), {"metrics": ["pck"], "unit": "m", "mask": MASK}, "NaN"),
        (PREDICTIONS, {"metrics": [motion.Metric("mse", jnp.subtract)]}, "is taken"),
        (PREDICTIONS, {"metrics": [motion.Metric("gap", jnp.subtract)]}, "must give"),
    ],
)
def test_what_could_mislead_is_refused(predictions, options, cause):
    with pytest.raises(InputError, match=cause):
        motion.evaluate(predictions, TARGETS, **options)
