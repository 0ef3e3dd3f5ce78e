"""Writing of region results in the COCO format."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import TextIO

from sdk.imaging import decoding
from sdk.imaging.regions import parse_item_id
from serving.formats.exported_guesses import record_guesses
from serving.formats.schema import MODEL_SOURCE, ORIGINAL_LABEL, PRESENT_TAGS, ResultRow


def write_coco(file: TextIO, rows: Iterable[ResultRow], image_paths: Mapping[str, Path]) -> None:
    """Write the labelled regions among `rows`. The image sizes are read from `image_paths`.

    Each annotation has its provenance in `attributes`, so that a guess is never read back as a label.
    """
    image_numbers, category_numbers, annotations = (
        dict[str, int](),
        dict[str, int](),
        list[dict[str, object]](),
    )
    guesses = list[tuple[str, str]]()
    for row in chain.from_iterable(map(ResultRow.split_by_tag, rows)):
        image_id, box = parse_item_id(row.id)
        image_number = image_numbers.setdefault(image_id, len(image_numbers) + 1)
        if box and row.label:
            guesses += [(row.id, row.label)] * (row.source == MODEL_SOURCE)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_number,
                    "category_id": category_numbers.setdefault(row.label, len(category_numbers) + 1),
                    "bbox": [box.x, box.y, box.width, box.height],
                    "area": box.width * box.height,
                    "iscrowd": 0,
                    "score": row.confidence,
                    "attributes": {
                        "source": row.source,
                        "novelty": row.novelty,
                        "model_guess": row.model_guess,
                        "verified": row.verified,
                        ORIGINAL_LABEL: row.original_label,
                    }
                    | ({PRESENT_TAGS: row.tags.present} if row.tags and row.tags.present else {}),
                    **({"metadata": dict(row.metadata)} if row.metadata else {}),
                }
            )
    sizes = {
        image_id: dict(
            zip(
                ("width", "height"), decoding.read_size_and_orientation(image_paths[image_id])[0], strict=True
            )
        )
        for image_id in image_numbers
        if image_id in image_paths
    }
    content = {
        "info": {"description": "Results from fewpick"},
        "images": [
            {"id": number, "file_name": name, **sizes.get(name, {})} for name, number in image_numbers.items()
        ],
        "categories": [{"id": number, "name": name} for name, number in category_numbers.items()],
        "annotations": annotations,
    }
    record_guesses(guesses, image_paths)
    json.dump(content, file, ensure_ascii=False)
