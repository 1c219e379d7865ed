"""Pose files as people really have them, through the command and the library."""

import codecs
import contextlib
import copy
import gzip
import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from references import SUMMARIES, assert_same_curves, assert_same_summaries, pycocotools

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import synthetic_poses

SAMPLE = synthetic_poses(12, people_per_image=3, results_per_image=8)
INCLUSIVE = synthetic_poses(12, "inclusive", people_per_image=3, results_per_image=8)
CLEAN = pycocotools(SAMPLE.coco_truth(), SAMPLE.coco_results())
PARTS = {
    "keypoints": (0, 17),
    "foot_kpts": (17, 23),
    "face_kpts": (23, 91),
    "lefthand_kpts": (91, 112),
    "righthand_kpts": (112, 133),
}


class Files:
    """A sample's two documents, to edit and then score both ways."""

    def __init__(self, sample, folder, command, scored):
        self.truth, self.results = sample.coco_truth(), sample.coco_results()
        self.people = self.truth["annotations"]
        self.folder, self.command, self.scored = folder, command, scored
        self.name, self.encode = "dt.json", lambda results: json.dumps(results).encode()

    def paths(self):
        (self.folder / "gt.json").write_text(json.dumps(self.truth))
        (self.folder / self.name).write_bytes(self.encode(self.results))
        return {"ground_truth": self.folder / "gt.json", "predictions": self.folder / self.name}

    def evaluate(self, schema=None, area=None, category=None, prediction_schema=None, box_format=None, **options):
        labels, detections = self.paths().values()
        truth = pose.read_ground_truth(labels, schema, area=area, category=category)
        found = pose.read_predictions(detections, prediction_schema, box_format=box_format, category=category and 1)
        return pose.evaluate(truth, found, **options)

    def score(self, **options):
        result = self.evaluate(**options)
        assert self.scored("pose", **self.paths(), **options)["metrics"] == result.metrics
        return result

    def refuse(self, *words):
        with pytest.raises(InputError) as error:
            self.evaluate()
        assert all(word in str(error.value) for word in words), error.value
        assert str(error.value) in self.command("pose", **self.paths(), output=self.folder / "out.json", status=2)
        assert not (self.folder / "out.json").exists()


@pytest.fixture
def files_of(tmp_path, command, scored):
    return lambda sample: Files(sample, tmp_path, command, scored)


@pytest.fixture
def files(files_of):
    return files_of(SAMPLE)


def change(records, key, function):
    for record in records:
        record[key] = function(record.get(key))


def drop(records, *keys):
    for record in records:
        for key in keys:
            record.pop(key, None)


def change_image_ids(files, function):
    change(files.truth["images"], "id", function)
    change(files.people + files.results, "image_id", function)


def saved_as(files, name, encode):
    files.name, files.encode = name, encode


def lines(results):
    return "\r\n".join(map(json.dumps, results)).encode() + b"\r\n\r\n"


def points(values):
    return np.reshape(values, (-1, 3))


FACE = {"id": 19, "name": "face", "keypoints": ["eye", "other_eye", "mouth"]}


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def with_boxes(files):
    files.results = SAMPLE.coco_results(with_boxes=True)


def corners(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def by_name(files, given, name=lambda number: f"val/frame_{number}.v2.jpg"):
    for image in files.truth["images"]:
        image["file_name"] = name(image["id"])
    change(files.results, "image_id", given)


def in_order_of(files, schema):
    coco = pose.load_schema("coco").keypoints
    order = [coco.index(name) if name in coco else 5 for name in pose.load_schema(schema).keypoints]
    change(files.results, "keypoints", lambda values: points(values)[order].ravel().tolist())


def with_faces(files):
    files.truth["categories"].append(FACE)
    files.people.insert(0, files.people[0] | {"category_id": 19, "keypoints": [5, 5, 2] * 3})
    files.results.insert(0, files.results[0] | {"category_id": 19, "keypoints": [5, 5, 1] * 3})


def categories_from_0(files):
    files.truth["categories"] += [files.truth["categories"][0] | {"id": number} for number in (2, 3)]
    for person in files.people:
        person["category_id"] = 2 + person["image_id"] % 2
    for result in files.results:
        result["category_id"] = 1 + result["image_id"] % 2


HARMLESS = {
    "annotation ids from 0": lambda f: change(f.people, "id", lambda number: number - 1),
    "optional fields absent": lambda f: (drop([f.truth], "info"), drop(f.people, "num_keypoints", "id")),
    "no iscrowd": lambda f: drop([each for each in f.people if not each["iscrowd"]], "iscrowd"),
    "string ids": lambda f: change_image_ids(f, lambda number: f"frame {number}"),
    "ids above 2^32": lambda f: change_image_ids(f, lambda number: number + 2**60),
    "ids above 2^64": lambda f: change_image_ids(f, lambda number: number + 2**70),
    "ids far apart": lambda f: change_image_ids(f, lambda number: number * 10**9),
    "text ids in results": lambda f: (change(f.results, "image_id", str), change(f.results, "category_id", str)),
    "text ids in truth": lambda f: (change(f.truth["images"], "id", str), change(f.truth["categories"], "id", str)),
    "float ids": lambda f: (change(f.results[::2], "image_id", float), change(f.results, "category_id", float)),
    "mixed ids": lambda f: (change(f.results[::3], "image_id", float), change(f.results[1::3], "image_id", str)),
    "no category ids": lambda f: drop(f.results, "category_id"),
    "repeated images": lambda f: f.truth["images"].extend(f.truth["images"][::2]),
    "nested": lambda f: change(f.results + f.people, "keypoints", lambda values: points(values).tolist()),
    "x and y": lambda f: change(f.results, "keypoints", lambda values: points(values)[:, :2].ravel().tolist()),
    "nested x and y": lambda f: change(f.results, "keypoints", lambda values: points(values)[:, :2].tolist()),
    "zero confidences": lambda f: change(f.results, "keypoints", lambda v: (points(v) * [1, 1, 0]).ravel().tolist()),
    "empty boxes": lambda f: (
        change(f.results[::2], "bbox", lambda _: []),
        change(f.results[::3], "bbox", lambda _: None),
    ),
    "extra fields": lambda f: change(f.results + f.people, "extra", lambda _: {"keypoints": ["}, {", None]}),
    "quoted numbers": lambda f: change(f.results, "keypoints", lambda values: list(map(str, values))),
    "boolean crowds": lambda f: change(f.people, "iscrowd", bool),
    "wrapped": lambda f: saved_as(f, "dt.json", lambda r: json.dumps({"annotations": r}, indent=2).encode()),
    "json lines": lambda f: saved_as(f, "dt.jsonl", lines),
    "gzip": lambda f: saved_as(f, "dt.JSON.GZ", lambda r: gzip.compress(json.dumps(r).encode())),
    "gzipped lines": lambda f: saved_as(f, "dt.jsonl.gz", lambda r: gzip.compress(lines(r))),
    "byte order mark": lambda f: saved_as(f, "dt.json", lambda r: codecs.BOM_UTF8 + json.dumps(r).encode()),
    "nan where v is 0": lambda f: change(
        f.people, "keypoints", lambda v: np.where(points(v)[:, 2:] > 0, points(v), [np.nan, np.nan, 0]).ravel().tolist()
    ),
    "null where v is 0": lambda f: change(
        f.people, "keypoints", lambda v: np.where(points(v)[:, 2:] > 0, points(v), None).ravel().tolist()
    ),
    "nan in unread fields": lambda f: change(
        f.results + f.people + f.truth["images"], "loss", lambda _: [np.nan, -np.inf]
    ),
    "boxes with a score": lambda f: (with_boxes(f), change(f.results[::2] + f.people, "bbox", lambda box: [*box, 0.9])),
    "file names as ids": lambda f: by_name(f, lambda number: f"frame_{number}.v2.jpg"),
    "paths as ids": lambda f: by_name(f, lambda number: f"C:\\data\\frame_{number}.v2.jpg"),
    "stems as ids": lambda f: by_name(f, lambda number: f"frame_{number}.v2"),
    "numeric stems as ids": lambda f: by_name(f, lambda number: number + 7, lambda number: f"{number + 7:012d}.jpg"),
    "an unused skeleton": lambda f: (f.truth["categories"].append(FACE), drop(f.results, "category_id")),
    "zip": lambda f: saved_as(f, "dt.zip", lambda r: zipped({"out/dt.json": json.dumps(r), "__MACOSX/._dt.json": "x"})),
    "flat and nested records": lambda f: change(f.results[1::2], "keypoints", lambda values: points(values).tolist()),
    "respelt names": lambda f: change(
        f.truth["categories"], "keypoints", lambda n: [x.title().replace("_", " ") for x in n]
    ),
}


@pytest.mark.parametrize("edit", HARMLESS)
def test_gives_the_clean_result(edit, files):
    HARMLESS[edit](files)
    assert_same_summaries(files.score().metrics, CLEAN)


def put(record, key, index, value):
    record[key][index] = value


FAULTY = {
    "unknown image": (
        lambda f: change(f.results[3:5], "image_id", lambda _: 987654),
        "dt.json",
        "2 detections",
        "987654",
    ),
    "unknown category": (lambda f: change(f.results[:1], "category_id", lambda _: 7), "categories", "list: 7"),
    "nan coordinate": (lambda f: put(f.results[4], "keypoints", 3, np.nan), "dt.json", "detection 4", "NaN"),
    "null coordinate": (lambda f: put(f.results[4], "keypoints", 3, None), "detection 4", "null"),
    "infinite score": (lambda f: f.results[2].update(score=np.inf), "infinity", "detection 2", "score"),
    "nan as text": (lambda f: f.results[2].update(score="nan"), "detection 2", "score"),
    "nan in truth": (lambda f: f.people[1].update(keypoints=[np.nan, 5, 2] * 17), "gt.json", "annotation 1", "NaN"),
    "no score": (lambda f: drop(f.results[5:6], "score"), "detection 5", "no `score`"),
    "short record": (lambda f: f.results[0]["keypoints"].pop(), "detection 0", "50 numbers, not 51"),
    "short and long": (lambda f: f.results[7]["keypoints"].append(f.results[6]["keypoints"].pop()), "detection 6"),
    "transposed": (lambda f: change(f.results, "keypoints", lambda v: points(v).T.tolist()), "nested"),
    "fewer keypoints": (
        lambda f: change(f.results, "keypoints", lambda v: v[:42]),
        "14 keypoints",
        "--prediction_schema=crowdpose or aic",
    ),
    "too many keypoints": (lambda f: change(f.results, "keypoints", lambda v: v * 70), "limit"),
    "unknown names": (lambda f: put(f.truth["categories"][0], "keypoints", 0, "snout"), "gt.json", "--schema"),
    "no area": (lambda f: drop(f.people, "area"), "gt.json", "--area=box"),
    "area 0": (lambda f: change(f.people, "area", lambda _: 0), "--area=box"),
    "area 1": (lambda f: change(f.people, "area", lambda _: 1), "--area=box"),
    "normalised": (lambda f: change(f.results, "keypoints", lambda v: (np.array(v) / 640).tolist()), "0 to 1"),
    "results as truth": (lambda f: setattr(f, "truth", f.results), "gt.json", "swapped"),
    "truth as results": (lambda f: setattr(f, "results", f.truth), "dt.json", "swapped"),
    "truncated": (lambda f: saved_as(f, "dt.json", lambda r: json.dumps(r).encode()[:-99]), "dt.json", "cut short"),
    "truncated gzip": (lambda f: saved_as(f, "dt.json.gz", lambda r: gzip.compress(lines(r))[:-99]), "gzip"),
    "html": (lambda f: saved_as(f, "dt.json", lambda _: b"\n<!DOCTYPE html><html></html>"), "HTML"),
    "empty": (lambda f: saved_as(f, "dt.json", lambda _: b""), "empty"),
    "utf-16": (lambda f: saved_as(f, "dt.json", lambda r: json.dumps(r).encode("utf-16")), "UTF-8"),
    "lines as json": (lambda f: saved_as(f, "dt.json", lines), ".jsonl"),
    "transposed later": (
        lambda f: change(f.results[9:], "keypoints", lambda v: points(v).T.tolist()),
        "detection 9",
        "nested",
    ),
    "transposed labels": (
        lambda f: change(f.people[9:], "keypoints", lambda v: points(v).T.tolist()),
        "annotation 9",
        "nested",
    ),
    "transposed and flat": (
        lambda f: change(f.results, "keypoints", lambda v: points(v).T.ravel().tolist()),
        "all its x",
    ),
    "x and y swapped": (
        lambda f: change(f.results, "keypoints", lambda v: points(v)[:, [1, 0, 2]].tolist()),
        "swapped",
    ),
    "openpose's order": (lambda f: in_order_of(f, "body25"), "--prediction_schema=body25"),
    "halpe": (lambda f: in_order_of(f, "halpe26"), "26 keypoints", "--prediction_schema=halpe26"),
    "placeholder category": (
        lambda f: (f.truth["categories"].append({"id": 0}), change(f.results, "category_id", lambda _: 0)),
        "category_id 0",
    ),
    "categories from 0": (lambda f: categories_from_0(f), "off by one"),
    "one stray pixel": (lambda f: (FAULTY["normalised"][0](f), put(f.results[0], "keypoints", 0, 300)), "0 to 1"),
    "both normalised": (
        lambda f: change(f.results + f.people, "keypoints", lambda v: (points(v) / [640, 480, 1]).tolist()),
        "areas are in pixels",
    ),
    "no areas or boxes": (
        lambda f: (change(f.people, "area", lambda _: 0), change(f.people, "bbox", lambda _: [0] * 4)),
        "areas are all",
    ),
    "normalised areas": (lambda f: change(f.people, "area", lambda area: area / 640 / 480), "areas are all"),
    "corners": (lambda f: (with_boxes(f), change(f.results, "bbox", corners)), "corners", "--box_format"),
    "nested corners": (
        lambda f: (with_boxes(f), change(f.results, "bbox", lambda box: [corners(box)])),
        "--box_format",
    ),
    "corners in the labels": (lambda f: change(f.people, "bbox", corners), "gt.json", "corners"),
    "a second skeleton": (lambda f: with_faces(f), "--category", "19 (face)"),
    "integer names": (lambda f: change(f.truth["categories"], "keypoints", lambda _: list(range(17))), "--schema"),
    "one name for two images": (
        lambda f: by_name(f, lambda _: "a.jpg", lambda number: f"{number}/a.jpg"),
        "several images",
    ),
    "two files in a zip": (
        lambda f: saved_as(f, "dt.zip", lambda _: zipped({"a.json": "[]", "b.json": "[]"})),
        "one file",
    ),
    "1e400": (
        lambda f: saved_as(
            f, "dt.json", lambda r: json.dumps(r).replace('"keypoints": [', '"keypoints": [1e400, ', 1).encode()
        ),
        "dt.json",
    ),
    "control codes": (lambda f: f.results[0].update(image_id="\x1b[2Jx"), "list:  [2Jx"),
    "pickle": (lambda f: saved_as(f, "dt.pkl", lambda _: b"x"), "never loaded", ".save('dt.npz')"),
    "mpii": (lambda f: setattr(f, "truth", [{"joints": [[1, 2]]}]), "MPII"),
    "deep": (lambda f: saved_as(f, "dt.json", lambda _: b'[{"x":' + b"[" * 10**6), "nested more deeply"),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_is_refused_with_its_cause(fault, files):
    edit, *words = FAULTY[fault]
    edit(files)
    files.refuse(*words)


@pytest.mark.parametrize(
    "limit, name", [("JSON_BYTES", "dt.json"), ("DECOMPRESSED_BYTES", "dt.json.gz"), ("PEOPLE_PER_IMAGE", "dt.json")]
)
def test_limits(limit, name, files, monkeypatch):
    monkeypatch.setattr(f"mhad_jax.core.limits.{limit}", 2)
    if name.endswith(".gz"):
        HARMLESS["gzip"](files)
    files.refuse("limit")


@pytest.mark.parametrize(
    "fault, remedy",
    [
        ("openpose's order", {"prediction_schema": "body25"}),
        ("halpe", {"prediction_schema": "halpe26"}),
        ("corners", {"box_format": "xyxy"}),
        ("nested corners", {"box_format": "xyxy"}),
        ("a second skeleton", {"category": "person"}),
        ("a second skeleton", {"category": 1}),
        ("integer names", {"schema": "coco"}),
    ],
)
def test_the_remedy_that_an_error_names_works(fault, remedy, files):
    FAULTY[fault][0](files)
    assert_same_summaries(files.score(**remedy).metrics, CLEAN)


def test_the_shared_cases(real_data, command, scored):
    flags = {"halpe26_results": "--prediction_schema=halpe26", "body25_order": "--prediction_schema=body25"}
    flags |= {"numeric_names": "--schema=coco", "mixed_skeletons": "--category=person"}
    refused = ("placeholder_category_zero", "zero_area_zero_box")
    for labels in (real_data / "cases").glob("*/gt.json"):
        name, paths = labels.parent.name, {"ground_truth": labels, "predictions": labels.with_name("dt.json")}
        if name in (*flags, *refused):
            assert flags.get(name, "").partition("=")[0] in command("pose", **paths, status=2)
        if name not in refused:
            assert round(scored("pose", *filter(None, [flags.get(name)]), **paths)["metrics"]["ap"], 4) == 0.7322


HONEST = {
    "bad": lambda poses, rng: poses + rng.normal(0, 60, poses.shape),
    "untrained": lambda poses, rng: rng.uniform(0, 480, poses.shape),
    "collapsed": lambda poses, rng: poses * 0 + poses.mean(1, keepdims=True),
    "root-centred": lambda poses, rng: poses - poses[:, 11:12],
    "all zero": lambda poses, rng: poses * 0,
    "mostly not found": lambda poses, rng: np.where(rng.random((*poses.shape[:2], 1)) < 0.95, -1, poses),
}


@pytest.mark.parametrize("model", HONEST)
@pytest.mark.parametrize("images", [3, 150])
def test_an_honestly_bad_model_gets_its_score(model, images):
    for seed in range(4):
        sample = synthetic_poses(images, people_per_image=3, results_per_image=4, seed=seed)
        boxes = [record["bbox"] for record in sample.coco_results(with_boxes=True)]
        sample.results["keypoints"] = HONEST[model](sample.results["keypoints"], np.random.default_rng(seed))
        expected = pycocotools(sample.coco_truth(), sample.coco_results()).stats[0]
        result = pose.evaluate(sample.truth(), pose.Predictions(**sample.results, boxes=boxes))
        assert result.metrics["ap"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["keypoint_scores", "scores"])
def test_confidences_beside_pairs_are_read(name, files_of):
    files = files_of(INCLUSIVE)
    clean = files.score().metrics
    for record in files.results:
        record[name], record["keypoints"] = record["keypoints"][2::3], points(record["keypoints"])[:, :2].tolist()
    assert files.score().metrics == clean and clean["licc"]


@pytest.mark.slow
def test_frames_without_labels_are_left_out_on_every_route(files):
    gone = [image["id"] for image in files.truth["images"][::3]]
    for image in files.truth["images"]:
        image["is_labeled"] = image["id"] not in gone
    files.people[:] = [person for person in files.people if person["image_id"] not in gone]
    expected = pycocotools(files.truth, files.results, imgIds=sorted(set(SAMPLE.image_ids) - set(gone)))
    assert_same_curves(result := files.score(), expected)
    assert (result.counts["images"], result.counts["unlabelled_images"]) == (8, 4)
    truth, found = result.inputs.truth, SAMPLE.predictions()
    (evaluator := pose.Evaluator(truth)).update(found.image_ids, found.keypoints, found.scores)
    padded = *pose.truth_batches(truth, 12), *pose.prediction_batch(truth, found)
    for scores in (
        evaluator.compute().metrics,
        pose.score(truth.on_device(), truth.image_index(found.image_ids), found.keypoints, found.scores),
        pose.PoseAccumulator.empty(12).update(*padded).compute(),
    ):
        assert scores["ap"] == pytest.approx(expected.stats[0], abs=1e-6)


def test_a_few_people_of_area_0_are_scored_and_counted(files):
    change([person for person in files.people if person["num_keypoints"]][:3], "area", lambda _: 0)
    assert_same_curves(result := files.score(), pycocotools(files.truth, files.results))
    assert result.counts["zero_area_people"] == 3 and "area of 0" in result.notes[0]


def test_results_name_their_files_and_can_be_pickled(files):
    result = files.score()
    assert result.settings["files"] == {"ground_truth": "gt.json", "predictions": "dt.json"}
    for again in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert again.to_dict() == result.to_dict()
        assert pose.evaluate(again.inputs.truth, SAMPLE.predictions()).metrics == result.metrics


def test_whole_pixels_are_held_in_half_the_memory(files):
    assert pose.read_predictions(files.paths()["predictions"]).keypoints[0, 0, 0] == files.results[0]["keypoints"][0]
    change(files.results, "keypoints", lambda values: np.round(values).tolist())
    assert pose.read_predictions(files.paths()["predictions"]).keypoints.dtype == np.float32
    files.results *= 9
    files.results[-1] = files.results[-1] | {"keypoints": [0.1] * 51}
    read = pose.read_predictions(files.paths()["predictions"]).keypoints.reshape(-1, 51)
    assert read.tolist() == [record["keypoints"] for record in files.results]


def test_a_file_of_nan_is_refused_in_little_memory(files):
    files.results = [files.results[0] | {"keypoints": [np.nan] * 51}] * 30_000
    size = files.paths()["predictions"].stat().st_size
    tracemalloc.start()
    with pytest.raises(InputError, match="NaN"):
        pose.evaluate(SAMPLE.truth(), pose.read_predictions(files.folder / "dt.json"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * size


def test_no_results_score_zero(files):
    files.results = []
    assert [files.score().metrics[name] for name in SUMMARIES] == [0] * 10


def test_a_summary_with_nobody_behind_it_is_null(files):
    change(files.people, "area", lambda _: 5000)
    assert files.score().metrics["ap_large"] is None


def test_each_result_takes_its_own_box(files):
    with_extents = SAMPLE.coco_results(with_boxes=True)
    for results in (files.results, with_extents):
        change(results[1::2], "bbox", lambda _: [0, 0, 50, 50])
    assert_same_curves(files.score(), expected := pycocotools(files.truth, with_extents))
    assert not np.array_equal(expected.stats, CLEAN.stats)


def test_a_raised_limit_gives_real_figures(files_of):
    files = files_of(synthetic_poses(4, people_per_image=35, results_per_image=40))
    result = files.score(max_results=30)
    assert_same_curves(result, pycocotools(files.truth, files.results, maxDets=[30]))
    assert result.metrics["ap"] > files.score().metrics["ap"]


def test_area_from_the_box(files):
    for person in files.people:
        person["area"] = person["bbox"][2] * person["bbox"][3] * 0.53
    expected = pycocotools(files.truth, files.results)
    drop(files.people, "area")
    assert_same_curves(files.score(area="box"), expected)


def test_annotations_on_unlisted_images_are_left_out(files):
    gone = files.people[0]["image_id"]
    files.truth["images"] = [image for image in files.truth["images"] if image["id"] != gone]
    files.results = [result for result in files.results if result["image_id"] != gone]
    assert_same_curves(result := files.score(), pycocotools(files.truth, files.results))
    assert "unlisted" in result.notes[0]


def test_text_ids_break_ties_as_pycocotools_does(files):
    change_image_ids(files, str)
    change(files.results, "score", lambda _: 1.0)
    assert_same_curves(files.score(), pycocotools(files.truth, files.results))


def cut_to_17(sample):
    truth, results = sample.coco_truth(), sample.coco_results()
    change(truth["annotations"] + results, "keypoints", lambda values: values[:51])
    change(truth["categories"], "keypoints", lambda names: names[:17])
    return truth, results


def test_25_point_model_on_17_point_truth(files_of):
    files = files_of(INCLUSIVE)
    files.truth, cut = cut_to_17(INCLUSIVE)
    change(files.results, "keypoints", lambda values: values[:51] + [900, 900, 0.5] * 8)
    assert_same_curves(result := files.score(), pycocotools(files.truth, cut))
    assert result.metrics["licc"] is None and "first 17" in result.notes[0]


def test_17_point_model_on_25_point_truth(files_of):
    files = files_of(INCLUSIVE)
    cut, files.results = cut_to_17(INCLUSIVE)
    files.refuse("--shared_keypoints")
    assert_same_curves(files.score(shared_keypoints=True), pycocotools(cut, files.results))


@pytest.mark.parametrize("edit, reason", [("x and y", "no keypoint confidences"), ("zero confidences", "flag")])
def test_licc_is_null_without_confidences(edit, reason, files_of):
    files = files_of(INCLUSIVE)
    clean = files.score()
    HARMLESS[edit](files)
    result = files.score()
    assert (result.metrics["ap"], result.metrics["licc"]) == (clean.metrics["ap"], None)
    assert reason in result.notes[-1]


def test_conflicting_labels_are_counted(files_of):
    files = files_of(INCLUSIVE)
    assert files.score().counts["conflicting_labels"] == 0
    files.people[0]["keypoints"] = [50, 50, 2] * 17 + [50, 50, 2] + [0, 0, 0] * 7
    assert files.score().counts["conflicting_labels"] == 2


def test_residual_ends_are_known_by_name_and_not_by_count(files_of):
    files = files_of(INCLUSIVE)
    names = files.truth["categories"][0]["keypoints"]
    names[17:] = [f"{s}-{j}-Res-{w}" for j in ("Elbow", "Knee") for w in ("Above", "Below") for s in "LR"]
    assert files.score().settings["schema"] == "inclusive"
    names[17:] = [f"{side}_{part}" for part in ("toe_end", "heel", "thumb", "palm") for side in ("left", "right")]
    files.refuse("fit no schema")


@pytest.mark.slow
def test_wholebody_parts_are_joined(files_of):
    sample = synthetic_poses(10, "wholebody", results_per_image=6)
    files, joined = files_of(sample), sample.coco_results()
    for record in files.people + files.results:
        record.update({part: record["keypoints"][3 * start : 3 * end] for part, (start, end) in PARTS.items()})
    change(files.people[::2], "num_keypoints", lambda _: 0)
    change(files.truth["categories"], "keypoints", lambda names: names[:17])
    for whole, split in zip(joined, files.results, strict=True):
        whole["bbox"] = [0, 0, *np.ptp(points(split["keypoints"])[:, :2], axis=0).tolist()]
        whole["score"] = split["wholebody_score"] = 1 - split["score"]
    assert_same_curves(files.score(schema="wholebody"), pycocotools(sample.coco_truth(), joined, sample.schema.sigmas))
    assert_same_curves(files.score(), pycocotools(files.truth, files.results))

    expected, (labels, detections) = files.score(schema="wholebody"), files.paths().values()
    truth, found = pose.read_ground_truth(labels, "wholebody"), pose.read_predictions(detections)
    (batch,), stored = pose.truth_batches(truth, 10), pose.prediction_batch(truth, found)
    for scores in (
        pose.PoseAccumulator.empty(10, "wholebody").update(batch, *stored).compute(),
        pose.PoseAccumulator.empty(10, "wholebody").update(batch, *stored[:3]).compute(),
        pose.score(truth.on_device(), truth.image_index(found.image_ids), found.keypoints, found.whole_scores),
    ):
        np.testing.assert_allclose(scores["precision"].squeeze(), expected.precision.squeeze(), atol=1e-6)


def test_a_schema_of_the_users_own(files, tmp_path):
    names = files.truth["categories"][0]["keypoints"]
    text = f"keypoints = {json.dumps(names)}\nsigmas = {[0.05] * 17}\n[exclusions]\nnose = ['left_eye']\n"
    (path := tmp_path / "own.toml").write_text(text, encoding="utf-8-sig")
    assert_same_curves(result := files.score(schema=path), pycocotools(files.truth, files.results, [0.05] * 17))
    assert 0 < result.metrics["licc"] < 1
    for old, new, cause in [
        ("left_eye']", "tail']", "tail"),
        ("sigmas", "sigma", "sigma"),
        ("0.05]", "0]", "positive"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=cause):
            pose.load_schema(path)


@pytest.mark.parametrize("field", ["keypoints", "scores"])
def test_arrays_with_nan_name_the_result(field):
    arrays = copy.deepcopy(SAMPLE.results)
    arrays[field][9] = np.nan
    with pytest.raises(InputError, match="detection 9 .*NaN"):
        pose.evaluate(SAMPLE.truth(), pose.Predictions(**arrays))


@pytest.mark.parametrize("seed", range(3))
def test_mutated_files_give_a_result_or_the_documented_error(seed, files_of):
    rng = np.random.default_rng(seed)
    values = [None, True, -1, 0, 1e308, 2**70, 1.5, "", "x", [], [[]], [1], [[1, 2]], ["a"], {}, {"id": 1}]
    for _ in range(100):
        files = files_of(SAMPLE)
        holder = [files.truth, files.people, files.results, files.truth["categories"]][rng.integers(4)]
        while True:
            key = (
                list(holder)[rng.integers(len(holder))]
                if isinstance(holder, dict)
                else rng.integers(min(3, len(holder)))
            )
            if not isinstance(holder[key], dict | list) or rng.random() < 0.4:
                break
            holder = holder[key]
        holder[key] = values[rng.integers(len(values))]
        with contextlib.suppress(InputError):
            assert 0 <= (files.evaluate().metrics["ap"] or 0) <= 1
        with contextlib.suppress(InputError):
            assert isinstance(pose.validate(*reversed(files.paths().values())), list)


def test_validate_lists_every_problem_without_labels(files, command):
    del files.truth["annotations"]
    images, predictions = files.paths().values()
    assert "is a valid" in command("validate", predictions=predictions, images=images)
    (empty := predictions.with_name("empty.json")).write_text("[]")
    assert "0 detections, on 0 of the 12 images" in command("validate", predictions=empty, images=images)
    for fault in ("unknown category", "short record", "no score", "nan coordinate"):
        FAULTY[fault][0](files)
    files.results[8]["image_id"], files.results[9]["bbox"], files.results[10] = 987654, [1, 2], "text"
    files.paths()
    printed = command("validate", predictions=predictions, images=images, status=2)
    for words in (
        "list: 7",
        "50 numbers",
        "no `score`",
        "detection 4 (counting from 0): NaN",
        "987654",
        "`bbox` holds 2",
        "detection 10",
    ):
        assert words in printed
