"""Class lists as people type and save them."""

import pytest

from sdk.core.errors import InvalidInputError, NotFoundError
from serving.formats.readers.class_lists import read_classes_argument

NAMES = {"glass": "", "scrap métal": ""}
DESCRIPTIONS = {"glass": "a bottle, or a jar", "scrap métal": ""}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("suffix", "text", "expected"),
    [
        (".txt", "glass\r\n\r\n scrap  métal \r\nglass\r\n", NAMES),
        (".txt", "glass, scrap métal,\n", NAMES),
        (".txt", "glass,\nscrap métal,\n", NAMES),
        (".txt", "```text\n- glass\n- scrap métal\n```\n", NAMES),
        (".csv", 'Class\n"glass"\nscrap métal\n', NAMES),
        (".json", '["glass", "scrap métal"]', NAMES),
        (".txt", "glass: a bottle, or a jar\nscrap métal", DESCRIPTIONS),
        (".tsv", "glass\ta bottle, or a jar\nscrap métal\t\n", DESCRIPTIONS),
        (".csv", 'name,description\nglass,"a bottle, or a jar"\nscrap métal,\n', DESCRIPTIONS),
        (".csv", "Name;Description\r\nglass;a bottle, or a jar\r\nscrap métal\r\n;\r\n", DESCRIPTIONS),
        (".json", '{"glass": "a bottle, or a jar", "scrap métal": null}', DESCRIPTIONS),
        (".csv", "sep=;\nWaste\n\nDescription;Class\na bottle, or a jar;glass\n;scrap métal\n", DESCRIPTIONS),
    ],
)
def test_every_form_of_a_file_gives_the_same_classes(tmp_path, encoding, suffix, text, expected):
    (path := tmp_path / f"classes{suffix}").write_bytes(text.encode(encoding))
    assert read_classes_argument(str(path)) == expected


def test_an_argument_is_split_at_commas_outside_quotes():
    assert list(read_classes_argument('a, 1:2,"b, c"')) == ["a", "1:2", "b, c"]


@pytest.mark.parametrize(
    ("argument", "error_type", "message"),
    [
        ("absent.txt", NotFoundError, "no class list"),
        (" , ", InvalidInputError, "names no class"),
        ("a: x\na: y", InvalidInputError, "two descriptions"),
    ],
)
def test_an_unusable_list_is_refused(argument, error_type, message):
    with pytest.raises(error_type, match=message):
        read_classes_argument(argument)
