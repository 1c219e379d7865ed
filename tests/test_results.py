"""Results stand alone: they pickle, and load back from their JSON, those of earlier releases too."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from mhad_jax import InputError, motion, pose, report
from mhad_jax.data.people import score_stages
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.results import load_result, read_result

STORED = Path(__file__).parent / "stored"


def holds(whole, part):
    """Whether every value of `part` is in `whole`, which may have more keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return (
        len(whole) == len(part) and all(map(holds, whole, part, strict=True))
        if isinstance(part, list)
        else whole == part
    )


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("format_*/*.json")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_stored_results_open_whole(path, write_json):
    stored, result = json.loads(path.read_text()), load_result(path)
    assert result.kind == stored["kind"] and holds(result.to_dict() | {"version": stored["version"]}, stored)
    printed = "".join(table.to_text() for table in report.tables_of(result))
    first = next(iter(stored["metrics"].values()))
    assert any(text in printed for text in (f"{first:.2f}"[:-1], f"{100 * first:.1f}"))
    with pytest.raises(InputError, match="upgrade"):
        read_result(write_json("newer.json", stored | {"format_version": 99}))
    with pytest.raises(InputError, match="not a whole result"):
        load_result(write_json("cut.json", {key: x for key, x in stored.items() if key != "units"}))


def test_every_kind_comes_back_as_it_was(tmp_path, described):
    sample, (first, second) = synthetic_poses(12, "inclusive"), np.random.default_rng(0).random((2, 6, 4, 3, 3))
    posed, labels = (
        pose.evaluate(sample.truth(), sample.predictions()),
        {"subject": [1, 2] * 3, "action": list("aabbcc")},
    )
    results = [
        dataclasses.replace(posed, analysis=pose.analyse(posed, resamples=0)),
        motion.evaluate(first, second, labels=labels, metrics=["mse", "velocity_error"], by_joint=True),
        motion.compare({"a": first, "b": second}, second, labels=labels, resamples=100),
        score_stages([np.zeros((64, 5, 20, 3))] * 3, described),
    ]
    for result in results:
        result.save(tmp_path / "result.json")
        for again in (load_result(tmp_path / "result.json"), pickle.loads(pickle.dumps(result))):
            assert type(again) is type(result) and again.to_json() == result.to_json()
            assert [x.to_text() for x in report.tables_of(again)] == [x.to_text() for x in report.tables_of(result)]
    loaded = [type(result).from_dict(json.loads(result.to_json())) for result in results]
    assert (
        loaded[0].precision.shape == (10, 101, 1, 3)
        and loaded[0].analysis.worst_cases == results[0].analysis.worst_cases
    )
    assert loaded[1].by_label["subject"][2] == results[1].by_label["subject"][2]
    assert np.isnan(loaded[1].at_frame["velocity_error"][0]) and loaded[1].horizons == results[1].horizons
    assert loaded[2].entries == results[2].entries and loaded[3].matrix == results[3].matrix
    with pytest.raises(InputError, match="no detections to look at"):
        pose.analyse(loaded[0])
