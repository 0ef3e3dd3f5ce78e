"""Recognition of the rows in another tool's table that are a model's predictions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from serving.formats.cell_values import unescape_formula
from serving.formats.readers import column_roles as roles
from serving.formats.readers.table_layout import TableLayout, TableRecord
from serving.formats.schema import PERSON_SOURCE, normalize_column_name


@dataclass(frozen=True)
class PredictionColumns:
    """The columns of one table that mark or hold predictions."""

    is_label_predicted: bool = False  # whether the label column has a name such as `prediction`
    prediction_column: str | None = None  # beside the label column
    score_column: str | None = None
    status_columns: Sequence[str] = ()

    @classmethod
    def from_layout(cls, layout: TableLayout, *, has_boxes: bool = False) -> PredictionColumns:
        columns, label_name = layout.columns, normalize_column_name(layout.get_header("label"))
        if not has_boxes and (
            {"model_guess", "novelty", "rank", "skip"} & {*columns} or columns[:2] == ["id", "score"]
        ):
            return cls()  # fewpick wrote the table, and its scores are not those of its labels
        is_truth = roles.TRUTH_COLUMN.search(label_name)
        return cls(
            bool(roles.PREDICTION_COLUMN.fullmatch(label_name)),
            next(filter(roles.PREDICTION_COLUMN.fullmatch, columns), None),
            None if is_truth else next(filter(roles.SCORE_COLUMN.fullmatch, columns), None),
            list(filter(roles.STATUS_COLUMN.fullmatch, columns)),
        )

    def parse_label(self, record: TableRecord) -> tuple[str, bool, float | None]:
        """Return the row's label cell, whether it is marked as a prediction, and its score."""
        label = unescape_formula(record.get("label", "").strip())
        statuses = {record[column].strip().casefold() for column in self.status_columns}
        if not label and self.prediction_column:
            prediction = unescape_formula(record[self.prediction_column].strip())
            return prediction, True, self._parse_score(record)
        if statuses & {PERSON_SOURCE, "validated", "manual", "human"} and not statuses & roles.MODEL_STATUSES:
            return label, False, None
        is_predicted = self.is_label_predicted or not statuses.isdisjoint(roles.MODEL_STATUSES)
        return label, is_predicted, None if self.prediction_column else self._parse_score(record)

    def _parse_score(self, record: TableRecord) -> float | None:
        with suppress(ValueError):
            if (
                self.score_column
                and 0 <= (score := float(record[self.score_column].strip("% ").replace(",", "."))) <= 100
            ):
                return score
        return None
