"""Tests that the "Limits" table of docs/api.md agrees with `sdk.core.limits`, row by row."""

import re

from sdk.core import limits
from tests.support.helpers import REPOSITORY_ROOT

EXPECTED_ROWS = {
    "An image": [limits.IMAGE_BYTES, limits.IMAGE_PIXELS],
    "A request": [limits.REQUEST_ITEMS, limits.MESSAGE_BYTES],
    "An id": [limits.ID_LENGTH],
    "A label, or a pool's name": [limits.LABEL_LENGTH],
    "A phrase, or a class's description": [limits.PHRASE_LENGTH],
    "Classes": [limits.CLASSES],
    "Picks in one call": [limits.PICKS],
    "An embedding": [limits.EMBEDDING_WIDTH],
    "A pool": [limits.POOL_SIZE],
    "Metadata keys in a pool": [limits.METADATA_KEYS],
    "A metadata key, and a value": [limits.METADATA_KEY_LENGTH, limits.METADATA_VALUE_LENGTH],
    "Values of a key that is sliced by": [limits.SLICES],
}
UNIT_MULTIPLIERS = {"MiB": 2**20, "GiB": 2**30, "megapixels": 10**6}


def parse_quantities(cell):
    """Return each number in the table cell `cell`, multiplied by its unit."""
    quantities = re.findall(r"(\d[\d,.]*) ?(\w*)", cell)
    return [float(number.replace(",", "")) * UNIT_MULTIPLIERS.get(name, 1) for number, name in quantities]


def test_each_documented_limit_equals_its_constant():
    section = re.split(
        r"(?m)^#+ ", (REPOSITORY_ROOT / "docs/api.md").read_text().partition("## Limits\n")[2]
    )[0]
    _header, _separator, *rows = re.findall(r"(?m)^\| (.+?) \| (.+?) \|$", section)
    assert {name: parse_quantities(cell) for name, cell in rows} == EXPECTED_ROWS


def test_every_constant_is_documented():
    constants = [value for name, value in vars(limits).items() if name.isupper()]
    assert sorted(value for values in EXPECTED_ROWS.values() for value in values) == sorted(constants)
