"""Search by phrase and by image, and `find` from a phrase."""

import numpy as np
import pytest

from fewpick import InvalidInputError
from sdk.core.arrays import normalize_vectors
from tests.support.helpers import capture_error, create_test_image, parse_csv, run_fewpick


def list_shapes(matches):
    return {match.id.partition("/")[0] for match in matches}


def test_a_phrase_or_an_image_ranks_labelled_and_unlabelled_items(client, pool, shapes):
    pool.add(shapes[0])
    pool.set_labels({"ring/ring-0.png": "ring"})
    matches = pool.search("a circle", count=8)
    assert list_shapes(matches) == {"ring"}
    assert [match.score for match in matches] == sorted((match.score for match in matches), reverse=True)
    assert client.search(shapes[0], "a circle", 8) == matches
    assert pool.search(shapes[0] / "cross/cross-2.png")[0].id == "cross/cross-2.png"
    assert list_shapes(pool.search(create_test_image("stripes", 40), 5)) == {"stripes"}
    assert len(pool.search("a circle " * 100, count=99)) == 24


def test_a_large_pool_gives_the_exact_nearest_with_their_copies(pool):
    vectors = normalize_vectors(np.random.default_rng(0).standard_normal((3000, 48), np.float32) + 1)
    vectors[-1] = vectors[0]
    pool.add_embeddings(list(map(str, range(3000))), vectors)
    for query in vectors[:5]:
        expected = np.argsort(-vectors @ query)[:20]
        assert {int(match.id) for match in pool.search(query)} == set(expected.tolist())


@pytest.mark.parametrize(
    ("phrase", "message"), [(" ", "either a phrase or one image"), ("x" * 1025, "limit")]
)
def test_an_invalid_phrase_is_refused(client, shapes, phrase, message):
    with pytest.raises(InvalidInputError, match=message):
        client.search(shapes[0], phrase)


def test_find_starts_from_a_phrase_and_continues_from_its_labels(pool, shapes):
    pool.add(shapes[0])
    picks = pool.select_next(4, find="a circle")
    assert (list_shapes(picks), picks.unfound) == ({"ring"}, None)
    pool.reject_labels({picks[0].id: "a circle"})
    assert picks[0].id not in {pick.id for pick in pool.select_next(24, find="a circle")}
    pool.set_labels({picks[1].id: "a circle"})
    assert pool.select_next(find="a circle").unfound > 0
    pool.set_classes({"x": "parallel lines"})
    assert list_shapes(pool.select_next(4, find="x")) == {"stripes"}


def test_the_command_searches_by_phrase_or_by_file(server, shapes):
    directory = shapes[0]
    output = run_fewpick("search", directory, "a circle", "-n", 3).stdout
    assert [(row["id"][:4], float(row["score"]) > 0) for row in parse_csv(output)] == [("ring", True)] * 3
    assert run_fewpick("search", directory, "a circle", "-n", 3, "--server", server.address).stdout == output
    rows = parse_csv(run_fewpick("search", directory, directory / "cross/cross-2.png").stdout)
    assert (rows[0]["id"], len(rows)) == ("cross/cross-2.png", 20)
    assert "no image file" in capture_error("search", directory, "absent.jpg")
