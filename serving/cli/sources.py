"""The arguments that name a job on the command line: a directory of images, or a server's pool."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol

from cyclopts import Parameter

from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.imaging.discovery import JOB_SUFFIX
from sdk.utils.buckets import BucketPath
from serving.cli.options import (
    ImageOptions,
    LabelOptions,
    Location,
    Locations,
    MetadataOptions,
    ModelOptions,
    OptionalLocalPath,
    OptionalLocation,
    ServerOptions,
    reject_unused_options,
)

if TYPE_CHECKING:
    from sdk.client import Pool
    from sdk.client.metadata import Where
    from serving.jobs.opening import JobAccess, JobOptions
    from serving.sources.image_source import ImageSource


@dataclass(frozen=True)
class OpenedSource:
    pool: Pool
    image_source: ImageSource
    has_tiles: bool = False


class SourceArguments(Protocol):
    @property
    def images(self) -> Path | None:
        """The directory that contains the job's images."""

    @property
    def is_persistent(self) -> bool:
        """Whether a change to the job outlives the command."""

    @property
    def case_sensitive(self) -> bool: ...

    def open(
        self,
        *,
        needs_labels: bool = False,
        pick_count: int | None = None,
        access: JobAccess = "write",
        phrase: str = "",
        where: Where | None = None,
    ) -> AbstractContextManager[OpenedSource]:
        """Open the job with every image embedded, or only enough for `pick_count` picks, which may be 0."""


@Parameter(name="*")
@dataclass(frozen=True)
class DirectoryArguments:
    folder: Location
    """The image directory or bucket URL, which is searched recursively, or a job file."""
    _: KW_ONLY
    labels: Locations = field(default_factory=list)
    """A table, class directories, another tool's export or a job file. May be repeated."""
    job: OptionalLocalPath = None
    """A job file, which persists the labels, their history and reservations between commands."""
    classes: str | None = None
    """The class names, as a,b,c or in a file with one to a line. They give predictions before any label."""
    label_options: LabelOptions = field(default_factory=LabelOptions)
    metadata_options: MetadataOptions = field(default_factory=MetadataOptions)
    image_options: ImageOptions = field(default_factory=ImageOptions)
    model_options: ModelOptions = field(default_factory=ModelOptions)
    server_options: ServerOptions = field(default_factory=ServerOptions)

    @property
    def images(self) -> Path | None:
        return None if self.folder.suffix == JOB_SUFFIX and self.folder.is_file() else self.folder

    @property
    def is_persistent(self) -> bool:
        return bool(self.job or not self.images)

    @property
    def case_sensitive(self) -> bool:
        return self.label_options.case_sensitive

    @contextmanager
    def open(
        self,
        *,
        needs_labels: bool = False,
        pick_count: int | None = None,
        access: JobAccess = "write",
        phrase: str = "",
        where: Where | None = None,
    ) -> Iterator[OpenedSource]:
        options, is_sampled = self.build_job_options(), pick_count is not None
        from serving.jobs.opening import open_job

        with open_job(
            options,
            needs_labels=needs_labels,
            is_sampled=is_sampled,
            access=access,
            phrase=phrase,
            filter_keys=where or (),
        ) as job:
            if pick_count is None:
                job.embed_all()
            elif pick_count:
                job.embed_sample(pick_count, where)
            elif self.job and self.labels:
                job.embed_labelled()
            yield OpenedSource(job.pool, job.image_source, bool(job.read_record().tile_size))

    def build_job_options(self) -> JobOptions:
        from serving.formats.readers.class_lists import read_classes_argument
        from serving.jobs.opening import JobOptions
        from serving.jobs.output_paths import check_outside_images

        images, model = self.image_options, self.model_options
        check_outside_images(self.job, self.images)
        if not self.images and isinstance(self.folder, BucketPath):
            raise InvalidInputError(f"a job file must be local; download {self.folder}")
        reject_unused_options(
            {} if self.images else {"--job": self.job, **images.list_values()}, "an image directory"
        )
        return JobOptions(
            self.images,
            self.job if self.images else self.folder,
            self.labels,
            self.label_options.label_column,
            self.case_sensitive,
            images.boxes,
            images.tiles or 0,
            images.parse_levels(),
            model.model,
            model.backbone,
            model.device,
            self.server_options.connect_if_given(model),
            {} if self.classes is None else read_classes_argument(self.classes),
            images.fps,
            self.label_options.multi_label,
            self.metadata_options.metadata,
            self.metadata_options.group_by,
        )


@Parameter(name="*")
@dataclass(frozen=True)
class PoolArguments:
    pool: str
    """The pool's name."""
    _: KW_ONLY
    server_options: ServerOptions = field(default_factory=ServerOptions)
    images: Annotated[Path | None, Parameter(parse=False)] = None
    case_sensitive: Annotated[bool, Parameter(parse=False)] = False
    is_persistent = True

    def connect(self) -> Pool:
        from sdk.client import Client

        return Client(self.server_options.connect()).pool(self.pool)

    @contextmanager
    def open(
        self,
        *,
        needs_labels: bool = False,
        pick_count: int | None = None,  # noqa: ARG002
        access: JobAccess = "write",  # noqa: ARG002
        phrase: str = "",  # noqa: ARG002
        where: Where | None = None,  # noqa: ARG002
    ) -> Iterator[OpenedSource]:
        from sdk.client import Client
        from serving.jobs.label_import import can_classify
        from serving.sources.image_source import ImageSource

        pool = Client(api := self.server_options.connect()).pool(self.pool)
        description = pool.describe()  # so that a mistyped name is an error
        if needs_labels and not can_classify(description):
            raise PreconditionError("nothing is labelled yet; label a few images first")
        image_source = ImageSource({}, description.levels)
        if self.images:
            from serving.jobs.directory_listing import list_pool_images
            from serving.jobs.pool_directory import check_pool_directory

            image_source = ImageSource(list_pool_images(self.images, pool), description.levels)
            check_pool_directory(api, self.pool, self.images, image_source)
        yield OpenedSource(pool, image_source)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PoolImagesArguments(PoolArguments):
    images: OptionalLocation = None
    """The directory that the pool's images were added from, since a server stores no image files."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PoolClassArguments(PoolArguments):
    case_sensitive: bool = False
    """Allow classes that differ only in case, such as a and A."""
