"""Tests of the parsing of `--where` expressions."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.core.errors import InvalidInputError
from serving.formats.filters import parse_where


@pytest.mark.parametrize(
    ("expressions", "expected"),
    [
        ([], None),
        (["site=A01", " camera model == 007 "], {"site": ["A01"], "camera model": ["007"]}),
        (["site=A01, A02", "site=B"], {"site": ["A01", "A02", "B"]}),
        (
            ['site="a,b",c', "path=../x", "name='1..2'"],
            {"site": ["a,b", "c"], "path": ["../x"], "name": ["1..2"]},
        ),
        (["site="], {"site": [None]}),
        (["depth=-1.5..20"], {"depth": {"gte": "-1.5", "lte": "20"}}),
        (["depth=..20", "depth>3"], {"depth": {"lte": "20", "gt": "3"}}),
    ],
)
def test_expressions_become_conditions(expressions, expected):
    assert parse_where(expressions) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("time=2026-05-01", [1, 2]),
        ("time=2026/5/1..2026-05-02", [1, 2, 3]),
        ("time=2026-04", [0]),
        ("time<=2026-05-01", [0, 1, 2]),
        ("time>2026-05-01", [3]),
        ("time>=2026-05-01 23:59", [2, 3]),
    ],
)
def test_period_stands_for_all_of_its_times(expression, expected):
    times = "2026-04-30T23:59:59", "2026-05-01", "2026-05-01T23:59:59+02:00", "2026-05-02T00:00:00"
    operators = {"gt": str.__gt__, "gte": str.__ge__, "lt": str.__lt__, "lte": str.__le__}
    bounds = parse_where([expression])["time"].items()
    assert [n for n, time in enumerate(times) if all(operators[k](time, v) for k, v in bounds)] == expected


@pytest.mark.parametrize(
    "expressions", [["site"], ["=a"], ["a!=1"], ["a=>1"], ["a>"], ["a=1..2..3"], ["a=1", "a>0"]]
)
def test_invalid_expression_is_named(expressions):
    with pytest.raises(InvalidInputError, match=f"--where '{expressions[-1]}'"):
        parse_where(expressions)


@given(st.lists(st.text("a1=<>!.,'\" \n-", max_size=8), min_size=1, max_size=2))
def test_arbitrary_text_is_parsed_or_raises_invalid_input(expressions):
    with contextlib.suppress(InvalidInputError):
        assert all(parse_where(expressions).values())
