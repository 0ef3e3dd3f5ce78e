"""A bucket of drawings on the tests' S3-compatible server."""

import uuid
from collections import Counter

from tests.support.helpers import SHAPES, create_test_image, encode_image


class ShapeBucket:
    """A new bucket with three drawings of each shape under `photos`, and `labels.csv` with one of each."""

    def __init__(self, server):
        self.server, self.file_system, self.url = server, server.file_system, f"s3://test-{uuid.uuid4().hex}"
        self.truth = {f"{shape}/{shape}-{seed}.png": shape for shape in SHAPES for seed in range(3)}
        self.labels = {item_id: shape for item_id, shape in self.truth.items() if "-0" in item_id}
        self.file_system.call_s3("create_bucket", Bucket=self.url.removeprefix("s3://"))
        for item_id, shape in self.truth.items():
            self.write_object(f"photos/{item_id}", encode_image(create_test_image(shape, int(item_id[-5]))))
        self.write_object("labels.csv", "\n".join(["id,label", *map(",".join, self.labels.items())]).encode())
        server.requests.clear()
        server.choose_fault = lambda _method, _path: None

    def write_object(self, key, data):
        self.file_system.pipe_file(f"{self.url}/{key}", data)

    def count_reads(self, directory="photos"):
        """Return how often each object under `directory` has been read since the last call."""
        prefix = f"{self.url.removeprefix('s3:/')}/{directory}/"
        paths = [path for method, path in self.server.requests if method == "GET" and path.startswith(prefix)]
        self.server.requests.clear()
        return Counter(path.removeprefix(prefix) for path in paths)
