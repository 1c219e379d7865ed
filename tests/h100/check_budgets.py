"""Holds each program to a budget on an H100. `.ci/h100` installs the compiler and runs this file."""

import functools

import jax
import numpy as np
import pytest
from h100.compiler import cost

from mhad_jax import motion, pose
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.motion.inputs.layouts import stated_axes
from mhad_jax.motion.metrics import chosen_metrics
from mhad_jax.motion.passes.one_pass import Wanted, sum_and_sample, sum_errors
from mhad_jax.pose.device import evaluation
from mhad_jax.pose.host import pairing
from mhad_jax.pose.protocol import Protocol

DETECTIONS, PEOPLE, IMAGES = 104_000, 11_000, 5000


def form(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def flat(keypoints=17, count=DETECTIONS, *batch):
    return form(*batch, count, dtype=np.int32), form(*batch, count, keypoints, 3), form(*batch, count)


@functools.cache
def truth(schema="coco"):
    return synthetic_poses(schema=schema, results_per_image=1).truth()


def labels(schema="coco", **changes):
    return pose.Labels(**vars(truth(schema).labels()) | changes)


def padded_batch(images):
    return (
        pose.truth_batches(truth(), images)[0],
        form(images, 20, 17, 3),
        form(images, 20),
        form(images, 20, dtype=bool),
    )


def empty(kind, *arguments):
    return jax.eval_shape(lambda: kind.empty(*arguments))


MOTION = form(100_003, 15, 20, 3)
SAMPLES, FUTURES = form(2000, 50, 100, 16, 3), form(2000, 100, 16, 3)
ROLES = dict.fromkeys(("predictions", "targets", "observed"), MOTION)
AXES = tuple((role, stated_axes(MOTION.shape, "NTKD", role)) for role in ROLES)
POSES, DETECTED = empty(pose.PoseAccumulator, IMAGES), empty(pose.DetectionAccumulator, DETECTIONS)
MOVED, LIMBS = empty(motion.MotionAccumulator), empty(pose.LiccAccumulator)
HEATMAPS, PAIRED = form(256, 17, 64, 48), [form(PEOPLE, 17, 3)] * 2


def with_nms(nms):
    return functools.partial(pose.score, rescore="bbox_keypoint", nms=nms, input_size=(256, 192))


def evaluating(*metrics, tables=False):
    return lambda arrays: sum_and_sample(arrays, None, AXES, Wanted(chosen_metrics(metrics), 1.0, tables, tables))


# The most launches, and a function that gives the program and its arguments.
BUDGETS = {
    "mse": (2, lambda: (motion.mse, MOTION, MOTION)),
    "mpjpe": (2, lambda: (motion.mpjpe, MOTION, MOTION)),
    "pa_mpjpe": (30, lambda: (motion.pa_mpjpe, MOTION, MOTION)),
    "pa_mpjpe gradient": (70, lambda: (jax.grad(lambda x, y: motion.pa_mpjpe(x, y).sum()), MOTION, MOTION)),
    **{
        name: (6, lambda name=name: (getattr(motion, name), MOTION, MOTION))
        for name in ("n_mpjpe", "velocity_error", "acceleration_error")
    },
    "root_mpjpe": (5, lambda: (functools.partial(motion.root_mpjpe, root=0), MOTION, MOTION)),
    "3D pck": (3, lambda: (functools.partial(motion.pck, threshold=0.15), MOTION, MOTION)),
    **{name: (5, lambda name=name: (getattr(motion, name), SAMPLES, FUTURES)) for name in ("ade", "fde")},
    "apd": (3, lambda: (motion.apd, SAMPLES)),
    **{
        name: (7000, lambda name=name: (getattr(motion, name), SAMPLES, FUTURES, FUTURES))
        for name in ("mmade", "mmfde")
    },
    "align": (30, lambda: (motion.align, MOTION, MOTION)),
    "zero_velocity": (2, lambda: (motion.zero_velocity, MOTION)),
    "constant_velocity": (3, lambda: (motion.constant_velocity, MOTION)),
    "MotionAccumulator.update": (20, lambda: (lambda s, x, y: s.update(x, y, observed=y), MOVED, MOTION, MOTION)),
    "MotionAccumulator.compute": (5, lambda: (lambda state: state.merge(state).compute(), MOVED)),
    "motion.evaluate": (30, lambda: (evaluating("mse", "mpjpe"), ROLES)),
    "motion.evaluate, every table": (30, lambda: (evaluating("mse", "mpjpe", tables=True), ROLES)),
    "motion.evaluate, pa_mpjpe": (100, lambda: (evaluating("pa_mpjpe"), ROLES)),
    "motion.evaluate, a tile": (
        25,
        lambda: (lambda x: sum_errors(x, None, Wanted(chosen_metrics("mse"), 1.0, False, False)), ROLES),
    ),
    "oks": (5, lambda: (pose.oks, form(PEOPLE, 17, 3), form(PEOPLE, 17, 3), form(PEOPLE), form(17))),
    "oks_matrix": (5, lambda: (pose.oks_matrix, form(20, 17, 3), form(1000, 17, 3), form(1000), form(17))),
    "greedy_match": (130, lambda: (pose.greedy_match, form(20, 1000))),
    "precision_recall": (
        40,
        lambda: (pose.precision_recall, *[form(DETECTIONS, dtype=bool)] * 2, form(dtype=np.int32)),
    ),
    "licc": (15, lambda: (pose.licc, form(PEOPLE, 25), form(PEOPLE, 25))),
    "LiccAccumulator": (20, lambda: (lambda s, x: s.update(x, x).merge(s).compute(), LIMBS, form(PEOPLE, 25))),
    "score": (300, lambda: (pose.score, labels(), *flat())),
    "score, 25 keypoints": (300, lambda: (pose.score, labels("inclusive"), *flat(25))),
    "score, 54 categories": (
        300,
        lambda: (lambda *x: pose.score(*x, category_index=x[1]), labels(categories=54), *flat()),
    ),
    "score, 8 checkpoints": (300, lambda: (jax.vmap(pose.score, (None, 0, 0, 0)), labels(), *flat(17, DETECTIONS, 8))),
    "score, rescoring and NMS": (450, lambda: (with_nms("oks"), labels(), *flat(), None, form(DETECTIONS, 4))),
    "score, soft NMS": (450, lambda: (with_nms("soft_oks"), labels(), *flat(), None, form(DETECTIONS, 4))),
    "rescore": (3, lambda: (pose.rescore, *flat()[1:])),
    "oks_nms": (250, lambda: (pose.oks_nms, *flat())),
    **{
        f"decode_heatmaps, {method}": (
            30,
            lambda method=method: (functools.partial(pose.decode_heatmaps, method=method), HEATMAPS),
        )
        for method in ("msra", "dark", "udp")
    },
    "decode_simcc": (20, lambda: (pose.decode_simcc, form(256, 17, 384), form(256, 17, 512))),
    "flip_average": (2, lambda: (functools.partial(pose.flip_average, shift=True), HEATMAPS, HEATMAPS)),
    "crop_to_image": (3, lambda: (pose.crop_to_image, form(256, 17, 3), form(256, 4))),
    "pck": (10, lambda: (pose.pck, *PAIRED, form(PEOPLE))),
    "auc": (15, lambda: (pose.auc, *PAIRED)),
    "nme": (10, lambda: (pose.nme, *PAIRED, form(PEOPLE))),
    "PairedAccumulator": (
        50,
        lambda: (lambda s, *x: s.update(*x, box_size=9.0).compute(), empty(pose.PairedAccumulator, 17), *PAIRED),
    ),
    "PoseAccumulator.update": (150, lambda: (pose.PoseAccumulator.update, POSES, *padded_batch(IMAGES))),
    "PoseAccumulator.update, 16 images": (150, lambda: (pose.PoseAccumulator.update, POSES, *padded_batch(16))),
    "PoseAccumulator.compute": (100, lambda: (lambda state: state.merge(state).compute(), POSES)),
    "DetectionAccumulator.update": (
        25,
        lambda: (pose.DetectionAccumulator.update, DETECTED, flat(17, 64)[0], *flat(17, 64)),
    ),
    "DetectionAccumulator.compute": (300, lambda: (lambda s, x: s.merge(s).compute(x), DETECTED, labels())),
}
ONE_PASS = ("mse", "mpjpe", "motion.evaluate", "motion.evaluate, every table", "motion.evaluate, a tile")


def report(name, found):
    print(f"\n{name}: {found.launches} launches, {found.temporary_bytes / 1e6:.0f} MB of temporaries")
    assert not found.waits


@pytest.mark.parametrize("name", BUDGETS)
def test_keeps_to_its_budget(name):
    most, program = BUDGETS[name]
    report(name, found := cost(*program()))
    assert 0 < found.launches <= most
    if name in ONE_PASS:
        assert found.reads == 1
    if name in ("mse", "mpjpe"):
        assert found.temporary_bytes < found.input_bytes / 100
    if name.startswith(("score", "ade", "fde", "apd", "mm")):
        assert found.temporary_bytes < 2 * found.input_bytes


def test_evaluate_in_float64():
    with jax.enable_x64(True):
        program = functools.partial(evaluation._program, chosen=tuple(range(17)), protocol=Protocol())
        arguments = form(4, DETECTIONS, dtype=np.int32), (*flat()[1:], None)
        report("pose.evaluate", found := cost(program, labels(), *arguments))
        people = form(PEOPLE, dtype=np.int32), form(PEOPLE, dtype=float), *[form(PEOPLE, dtype=bool)] * 2
        rematching = functools.partial(pairing._match_table, protocol=Protocol())
        report("pose.analyse's matching", rematched := cost(rematching, form(20, PEOPLE, dtype=float), *people))
    assert found.launches <= 300 and rematched.launches <= 130


def test_score_on_four_cards():
    report("score, 4 cards", found := cost(pose.score, labels(), *flat(), cards=4, split=(1, 2, 3)))
    assert found.launches <= 300


def test_memory_is_linear_up_to_327000_frames():
    def at(frames):
        people = jax.tree.map(lambda leaf: form(2 * frames, *leaf.shape[1:], dtype=leaf.dtype), labels("inclusive"))
        return cost(
            pose.score, pose.Labels(**vars(people) | {"images": frames, "scenes": frames}), *flat(25, 5 * frames)
        )

    small, large = at(32_700), at(327_000)
    report("score, 327,000 frames", large)
    assert large.temporary_bytes < min(12 * small.temporary_bytes, 2 * large.input_bytes)


def test_the_count_sees_a_wait_a_loop_and_a_second_read():
    def unknown(x):
        return jax.lax.while_loop(lambda x: x.sum() < 9, jax.numpy.exp, x)

    assert cost(unknown, form(1000)).waits == 1
    assert cost(lambda x: jax.lax.fori_loop(0, 50, lambda _, x: x[::-1] * x, x), form(10**6)).launches >= 50
    assert cost(lambda x: jax.numpy.abs(x - x.mean()).sum(), MOTION).reads == 2
