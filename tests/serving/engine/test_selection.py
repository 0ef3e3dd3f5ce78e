"""Tests of SelectNext, through a real server."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from serving.local import LocalClient
from tests.serving.engine.results import compute_accuracy, get_ids, get_index_in_class
from tests.support.helpers import create_test_image, encode_image, generate_blobs, select_first_labels

STRATEGIES = ["default", "random", "entropy", "k-center", "min-max-cos"]


def test_first_batch_covers_every_class_of_an_imbalanced_pool(client):
    vectors, truth = generate_blobs(classes=6, each=60)
    imbalanced = {i: v for i, v in vectors.items() if get_index_in_class(i) < 60 // (1 + 2 * int(i[0]))}
    picks = client.select_next(imbalanced, count=6)
    assert len({truth[pick.id] for pick in picks}) == 6
    assert picks.estimated_accuracy is None
    assert compute_accuracy(client.classify(imbalanced, {p.id: truth[p.id] for p in picks}), truth) > 0.97


def test_unlabelled_class_gets_the_next_pick_and_the_highest_novelty(client):
    vectors, truth = generate_blobs()
    labels = {i: label for i, label in select_first_labels(truth, 3).items() if label != "class2"}
    assert truth[client.select_next(vectors, labels)[0].id] == "class2"
    novelty = {p.id: p.novelty for p in client.classify(vectors, labels)}
    assert min(novelty[i] for i in novelty if truth[i] == "class2") > max(
        novelty[i] for i in novelty if truth[i] != "class2"
    )


def test_picks_avoid_the_classes_of_pending_images(client):
    vectors, truth = generate_blobs()
    for expected in "0123":
        pending = [f"{class_index}-0" for class_index in "0123" if class_index != expected]
        assert truth[client.select_next(vectors, pending=pending)[0].id] == f"class{expected}"


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(max_examples=15)
@given(
    size=st.integers(1, 30),
    width=st.sampled_from([1, 2, 7, 64]),
    count=st.integers(1, 40),
    seed=st.integers(0, 99),
)
def test_batch_has_count_selectable_images_sorted_by_score(client, strategy, size, width, count, seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((size, width))[rng.integers(size, size=size)]
    vectors = {str(index): row for index, row in enumerate(rows)}
    labelled, skip, pending = ([i for i in vectors if rng.random() < share] for share in (0.3, 0.15, 0.15))
    labels = {i: str(rng.integers(3)) for i in labelled}
    picks = client.select_next(
        vectors, labels, count, strategy=strategy, skip=skip, pending=pending, all_scores=True
    )
    selectable, scores = vectors.keys() - {*labelled, *skip, *pending}, [pick.score for pick in picks]
    assert len(set(get_ids(picks))) == len(picks) == min(count, len(selectable))
    assert set(get_ids(picks)) <= selectable
    assert scores == sorted(scores, reverse=True)
    assert picks.scores.keys() == vectors.keys() - labels.keys()
    assert all(0 <= score <= 1 for score in [*scores, *picks.scores.values()])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_results_are_invariant_to_ids_item_order_and_class_names(client, strategy):
    vectors, truth = generate_blobs(spread=1.5)
    labels = select_first_labels(truth, 2)
    renamed_vectors = {i[::-1]: vectors[i] for i in reversed(vectors)}
    renamed_labels = {i[::-1]: str(9 - int(label[-1])) for i, label in labels.items()}
    inputs = (vectors, labels), (renamed_vectors, renamed_labels)
    expected, actual = (client.select_next(*arguments, 6, strategy=strategy) for arguments in inputs)
    assert [(p.id, p.score) for p in expected] == [(p.id[::-1], p.score) for p in actual]
    confidences = [sorted(p.confidence for p in client.classify(*arguments)) for arguments in inputs]
    assert confidences[0] == pytest.approx(confidences[1], abs=1e-5)


def test_seed_changes_random_picks(client):
    vectors, _ = generate_blobs()
    batches = (client.select_next(vectors, count=3, strategy="random", seed=seed) for seed in range(5))
    assert len({tuple(get_ids(batch)) for batch in batches}) == 5


@pytest.mark.parametrize("noise", [0, 0.02], ids=["exact", "near"])
@pytest.mark.parametrize("duplicate_count", [300, 3000])
def test_duplicates_are_picked_once_and_change_no_prediction(client, noise, duplicate_count):
    vectors, truth = generate_blobs(spread=0.8)
    jitter = noise * np.random.default_rng(0).standard_normal((duplicate_count, 32))
    with_duplicates = vectors | {f"copy{n}": vectors["0-0"] + row for n, row in enumerate(jitter)}
    picks = get_ids(client.select_next(with_duplicates, count=len(vectors)))
    assert sum(i == "0-0" or i.startswith("copy") for i in picks) == 1
    labels = select_first_labels(truth, 2)
    expected, actual = (
        [p.label for p in client.classify(items, labels, vectors)] for items in (vectors, with_duplicates)
    )
    assert actual == expected


def test_reencoded_and_blank_images_are_picked_after_distinct_images(client, shapes):
    directory, truth = shapes
    rng = np.random.default_rng(0)
    blanks = {colour: Image.new("RGB", (50, 50), colour) for colour in ("white", "black", "grey")}
    blanks |= {f"noise{n}": rng.integers(256, size=(80, 80, 3), dtype=np.uint8) for n in range(8)}
    duplicates = {
        f"copy{quality}": encode_image(create_test_image("ring", 0), "JPEG", quality=quality, subsampling=0)
        for quality in (97, 98, 99)
    }
    images = {i: directory / i for i in truth} | blanks | duplicates
    picks = get_ids(client.select_next(images, count=100))
    assert len(picks) == len(images)
    assert not blanks.keys() & picks[:20]
    assert len({*duplicates, "ring/ring-0.png"}.intersection(picks[:20])) <= 1


def test_frequent_blank_images_lower_the_estimate_and_are_picked_once(client):
    def select_blanks(labels, **options):
        picks = get_ids(client.select_next(vectors, labels, 10, space=client.space, **options))
        assert len(picks) == 10
        return [pick for pick in picks if pick in blanks]

    def measure_accuracy(labels):
        predictions = client.classify(vectors, labels, space=client.space)
        return predictions.estimated_accuracy, compute_accuracy(predictions, truth)

    vectors, truth = generate_blobs(each=50, width=client.model().embedding_width)
    shades = client.embed([Image.new("RGB", (50, 50), (255 - shade,) * 3) for shade in range(4)])
    blanks = {f"blank-{n}": np.array(shades[n % 4]) for n in range(140)}
    few_labels, many_labels = select_first_labels(truth, 5), select_first_labels(truth, 15)
    vectors, truth = vectors | blanks, truth | dict.fromkeys(blanks, "blank")

    assert measure_accuracy(many_labels) == pytest.approx((0.5, 0.5), abs=0.03)
    assert not select_blanks(few_labels)
    (blank_id,) = select_blanks(many_labels)
    assert not select_blanks(many_labels, skip=[blank_id])
    assert not select_blanks(many_labels, pending=[blank_id])
    assert not select_blanks(many_labels | {blank_id: "blank"})
    assert measure_accuracy(many_labels | {blank_id: "blank"}) == pytest.approx((1, 1), abs=0.03)


def test_frames_that_differ_only_in_a_small_object_are_not_duplicates(client):
    rng, frames = np.random.default_rng(0), {}
    for camera in range(3):
        scene = Image.fromarray(rng.integers(60, 200, (5, 6, 3), np.uint8)).resize((224, 224))
        for index in range(16):
            frame = scene.copy()
            if has_object := index % 8 == 0:
                ImageDraw.Draw(frame).circle(tuple(rng.integers(40, 180, 2)), 12, (90, 70, 50))
            pixels = (np.asarray(frame) + rng.normal(0, 1, (224, 224, 3))).round().astype(np.uint8)
            frames[f"{'object' if has_object else 'empty'} {camera} {index}"] = pixels
    unfiltered_ids = [pick.id for pick in client.select_next(frames, count=48) if pick.score > 0]
    assert sum(item_id.startswith("object") for item_id in unfiltered_ids) == 6
    assert len(unfiltered_ids) < 24


def test_class_of_one_in_a_thousand_is_picked_in_a_large_pool(pool):
    vectors, truth = generate_blobs(classes=10, each=2500, width=48, spread=0.6)
    ids = [i for i in vectors if truth[i] != "class7" or get_index_in_class(i) < 22]
    pool.add_embeddings(ids, [vectors[i] for i in ids])
    for _ in range(5):
        pool.set_labels({pick.id: truth[pick.id] for pick in pool.select_next(10)})
    assert len(set(pool.labels().values())) == 10
    assert compute_accuracy(pool.classify(), truth) > 0.99


def test_picks_after_many_labels_are_enriched_in_misclassified_images(pool):
    vectors, truth = generate_blobs(classes=5, each=600, spread=1.7)
    pool.add(vectors)
    pool.set_labels(select_first_labels(truth, 60))
    misclassified = {p.id for p in pool.classify() if p.label != truth[p.id]}
    expected_by_chance = 100 * len(misclassified) / 2700
    assert len(misclassified.intersection(get_ids(pool.select_next(100)))) > 4 * expected_by_chance


def test_large_constant_offset_does_not_lower_accuracy(client):
    vectors, truth = generate_blobs()
    shifted = {i: row + 1000 for i, row in vectors.items()}
    labels = {pick.id: truth[pick.id] for pick in client.select_next(shifted, count=4)}
    assert compute_accuracy(client.classify(shifted, labels), truth) == 1


def test_landmarks_cached_on_disk_give_the_same_picks_in_any_item_order(client, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    vectors, truth = generate_blobs(classes=6, each=250, seed=11)
    labels = select_first_labels(truth)
    expected = client.select_next(vectors, labels, 8)
    assert LocalClient().select_next(vectors, labels, 8) == expected
    with monkeypatch.context() as patch:
        patch.delattr("serving.engine.landmarks.select_sparse_landmarks")
        assert LocalClient().select_next(dict(reversed(vectors.items())), labels, 8) == expected
    (tmp_path / "fewpick/cache.sqlite").write_text("damaged")
    assert LocalClient().select_next(vectors, labels, 8) == expected


def test_each_baseline_strategy_follows_its_definition(client):
    def create_unit_vectors(*degrees):
        return {str(angle): [np.cos(np.radians(angle)), np.sin(np.radians(angle))] for angle in degrees}

    def collect_batches(strategy, vectors, labels):
        batches = (client.select_next(vectors, labels, 2, strategy=strategy, seed=seed) for seed in range(4))
        return {tuple(get_ids(batch)) for batch in batches}

    vectors = create_unit_vectors(0, 15, 30, 45, 60, 75, 90, 150, 215, 300)
    labels = {"0": "east", "90": "north"}
    assert collect_batches("entropy", vectors, labels) == {("45", "215")}
    assert collect_batches("min-max-cos", vectors, labels) == {("215", "300")}
    assert collect_batches("k-center", vectors, labels) == {("215", "300")}
    assert collect_batches("k-center", create_unit_vectors(0, 20, 50, 70, 130), {}) == {("50", "130")}
    assert len(collect_batches("random", vectors, labels)) > 1
