"""The request handlers of the Export view: file downloads and class directories."""

import io
from collections.abc import Callable
from itertools import count
from typing import TextIO

from sdk.client import Client
from sdk.core.errors import NotFoundError, PreconditionError
from sdk.imaging.discovery import get_sibling_path
from sdk.imaging.video import get_sort_key
from serving.formats.schema import ResultRow
from serving.formats.writers import class_directories, results
from serving.jobs.workspace import Workspace
from serving.web.page import messages
from serving.web.report import render_report

_CLASSIFIER_FILE_NAME = "classifier.onnx"


class ExportHandlers:
    """Handles the Export view's requests. Each rescans the image directory, so exports are current."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._pool = Client(workspace.api, progress=False).pool(workspace.pool_name)

    def create_download(self, file_name: str) -> bytes:
        workspace, pool = self._workspace, self._pool
        writers: dict[str, Callable[[TextIO], object]] = {
            "labels.csv": self._write_labels,
            "results.csv": lambda file: self._write_results(file, "csv"),
            "audited.csv": lambda file: self._write_results(file, "csv"),
            "multi-hot.csv": lambda file: self._write_results(file, "multi-hot"),
            "results.json": lambda file: self._write_results(file, "coco"),
            "results-by-image.csv": lambda file: results.write_image_results(file, self._list_result_rows()),
            "statement.txt": self._write_statement,
            "report.html": lambda file: file.write(render_report(pool, workspace.image_source, pool.name)),
        }
        if file_name not in (*writers, _CLASSIFIER_FILE_NAME):
            raise NotFoundError(f"there is no download named {file_name[:100]!r}")
        workspace.refresh()
        if file_name == _CLASSIFIER_FILE_NAME:
            return pool.export_classifier()
        writers[file_name](buffer := io.StringIO(newline=""))
        return buffer.getvalue().encode()

    def sort_images(self, _request: messages.EmptyRequest) -> messages.SortResult:
        """Link the images into class directories, in a new sibling of the image directory.

        The request has no path, so the page cannot write anywhere else.
        """
        self._workspace.refresh()
        directory, image_source = self._workspace.directory, self._workspace.image_source
        suffixes = ("-sorted" if number == 1 else f"-sorted-{number}" for number in count(1))
        candidates = (get_sibling_path(directory, suffix) for suffix in suffixes)
        output_directory = next(path for path in candidates if not path.exists())
        # A shared pool may have items whose files are on another machine.
        rows = [row for row in self._list_result_rows() if row.id in image_source]
        class_directories.write_class_directories(output_directory, rows, image_source, copy=False)
        return messages.SortResult(str(output_directory))

    def _write_labels(self, file: TextIO) -> None:
        items = self._pool.list_items(changed_after=0)
        if self._pool.describe().multi_label:
            results.write_tags(file, [item for item in items if not item.outside])
        else:
            results.write_labels(file, [item for item in items if item.label and not item.outside])

    def _write_results(self, file: TextIO, file_format: str) -> None:
        results.write_results(
            file, self._list_result_rows(), file_format, self._workspace.image_source.image_paths
        )

    def _write_statement(self, file: TextIO) -> None:
        if not (audit := self._pool.find_audit()):
            raise PreconditionError("the job has no audit; begin one first")
        file.write(audit.status().statement)

    def _list_result_rows(self) -> list[ResultRow]:
        self._workspace.require_all_embedded()
        return sorted(results.iter_result_rows(self._pool), key=lambda row: get_sort_key(row.id))
