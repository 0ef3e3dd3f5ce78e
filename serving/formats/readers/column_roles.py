"""The conventional meanings of column names, and the columns that particular tools write."""

import re
from collections.abc import Collection

from serving.formats.schema import OWN_COLUMNS

ID_COLUMNS = (
    *("fewpick_id", "id", "image", "file", "filename", "file_name", "path", "filepath", "file_path"),
    *("image_id", "image_name", "image_path", "img", "img_file_name", "#filename", "object_id"),
)
LABEL_COLUMNS = (
    *("label", "labels", "class", "classes", "category", "class_name", "choice", "target", "tags", "tag"),
    "object_annotation_category",
)
# Columns with the directory of the file that the id column names, the most specific first.
DIRECTORY_COLUMNS = (
    "relativepath",
    "relative_path",
    "directory",
    "dir",
    "subfolder",
    "subdirectory",
    "folder",
)
# Columns that are never the label column, unless `--label-column` selects them.
NON_LABEL_COLUMN = re.compile(
    r"|_?id|index|row|no|nr|#|unnamed.*|annotat(or|ion_id)|(created|updated)_at|lead_time|agreement|"
    r"date|time|date_?time|timestamp|notes?|comments?|remarks?|width|height|split|set|subset|fold|usage|"
    r"encoded_?pixels|rle|(rle_)?mask_(rle|path|file|name)|rle_mask|segmentation|"
    r"conf|prob(ability)?|root_?folder|relative_?path|delete_?flag|image_?quality|utcoffset|"
    + "|".join(sorted(OWN_COLUMNS - {"label", "region", "regions"}))
)
UNLABELLED_COLUMNS = ("unlabeled", "unlabelled", "no_label")  # among one-hot columns

SCORE_COLUMN = re.compile(r"((pred|prediction|predicted|model|max)_)?(score|conf(idence)?|prob(ability)?)")
PREDICTION_COLUMN = re.compile(r"(y_|model_)?pred(icted|ictions?)?(_?(label|class|category|species|tag)s?)?")
TRUTH_COLUMN = re.compile(r"(^|_)(true|truth|gt|verified|manual|human|correct(ed)?)(_|$)")
STATUS_COLUMN = re.compile(r"(.*_)?(status|source|origin)|classification_?method")
MODEL_STATUSES = frozenset({"model", "predicted", "prediction", "auto", "automatic", "machine", "dubious"})

_MAX_ECOTAXA_KEYS = 24  # an export can have hundreds of morphological features and instrument settings


def has_column_role(column: str) -> bool:
    """Return whether the normalized name `column` would be read as something other than a tag."""
    names = *ID_COLUMNS, *LABEL_COLUMNS, *DIRECTORY_COLUMNS, *UNLABELLED_COLUMNS, *OWN_COLUMNS
    return column in names or any(
        pattern.fullmatch(column) for pattern in (NON_LABEL_COLUMN, PREDICTION_COLUMN)
    )


def list_tool_metadata_columns(columns: Collection[str]) -> list[str]:
    """Return the metadata among the `columns` of a Timelapse or EcoTaxa export, or [] for any other table."""
    others = [column for column in columns if column not in ("", "id", "label")]
    if "relativepath" in columns or {"relative_path", "root_folder"} <= {*columns}:
        return [column for column in others if column not in ("rootfolder", "root_folder", "folder")]
    if "object_annotation_status" not in columns:
        return []
    others = [column for column in others if not column.startswith("object_annotation_")]
    return sorted(others, key=lambda column: not column.endswith("_id"))[:_MAX_ECOTAXA_KEYS]
