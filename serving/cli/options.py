"""Options that several commands share. Their dependencies are imported lazily."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter, Token, validators

from sdk.core.errors import InvalidInputError
from sdk.imaging.video import MAX_FRAME_RATE
from sdk.utils.buckets import BucketPath, parse_location

if TYPE_CHECKING:
    from sdk.api import Api
    from sdk.client import Levels
    from serving.jobs.directory_listing import DirectoryListing

DEFAULT_SERVER = "localhost:50051"

_MIN_TILE_SIDE = 16


def _convert_location(_type: object, tokens: Sequence[Token]) -> Path:
    return parse_location(tokens[-1].value)


def _convert_locations(_type: object, tokens: Sequence[Token]) -> list[Path]:
    return [parse_location(token.value) for token in tokens]


def _convert_local_path(_type: object, tokens: Sequence[Token]) -> Path:
    if isinstance(path := parse_location(tokens[-1].value), BucketPath):
        raise ValueError("it must be a local path")
    return path


# A location is a local path or a bucket's URL.
Location = Annotated[Path, Parameter(converter=_convert_location)]
OptionalLocation = Annotated[Path | None, Parameter(converter=_convert_location)]
Locations = Annotated[list[Path], Parameter(converter=_convert_locations)]
OptionalLocalPath = Annotated[Path | None, Parameter(converter=_convert_local_path)]
PositiveInt = Annotated[int, Parameter(validator=validators.Number(gte=1))]
PickCount = Annotated[PositiveInt, Parameter(name="-n")]
Seconds = Annotated[float, Parameter(validator=validators.Number(gte=0))]
Fraction = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))]
OutputPath = Annotated[OptionalLocation, Parameter(help="Write here, not to stdout.")]
Annotator = Annotated[str, Parameter(help="Who did it, for the history.")]
Balanced = Annotated[
    bool, Parameter(help="Take the classes to be equally common, whatever the job's own mix.")
]


Filters = Annotated[
    list[str] | None,
    Parameter(help="Only items with this metadata: site=A01, site=A01,A02 or depth=10..20. May be repeated."),
]


def reject_unused_options(values: Mapping[str, object], requirement: str) -> None:
    """Raise for any option in `values` that was given, since it would do nothing without `requirement`."""
    for option, value in values.items():
        if value:
            raise InvalidInputError(f"{option} does nothing without {requirement}")


@Parameter(name="*", group=Group.create_ordered("Reading labels"))
@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    label_column: str | None = None
    """The column, or Label Studio's question, that holds the class, if that is ambiguous."""
    case_sensitive: bool = False
    """Compare class names exactly, so that a and A, or 7 and 007, are distinct classes."""
    multi_label: bool = False
    """Let an item have several labels, each of which is independent. A job remembers this."""


@Parameter(name="*", group=Group.create_ordered("Metadata and groups"))
@dataclass(frozen=True, kw_only=True)
class MetadataOptions:
    metadata: Locations = field(default_factory=list)
    """A table with a row for each image, whose other columns become metadata. May be repeated."""
    group_by: str | None = None
    """A metadata key. Items that share its value share one label. `burst` uses directory and capture time."""


@Parameter(name="*", group=Group.create_ordered("Regions, videos, and images from instruments"))
@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    boxes: OptionalLocation = None
    """A box file whose boxes become the items: COCO, YOLO, Pascal VOC, CVAT, MegaDetector or a table."""
    tiles: Annotated[int | None, Parameter(validator=validators.Number(gte=_MIN_TILE_SIDE))] = None
    """The side length, in pixels, of overlapping tiles that become the items."""
    fps: Annotated[float | None, Parameter(validator=validators.Number(gte=0, lte=MAX_FRAME_RATE))] = None
    """The frames a second to take from videos, or 0 for none. The default is the job's own rate, or 1."""
    range: tuple[float, float] | None = None
    """The intensity range of images of over 8 bits. By default it is estimated from the directory."""
    channels: str | None = None
    """One channel to show as grey, or three as red, green and blue, such as 4,1,2."""

    def __post_init__(self) -> None:
        if self.boxes and self.tiles:
            raise InvalidInputError("give --boxes or --tiles, not both")

    def list_values(self) -> dict[str, object]:
        return {f"--{name}": value for name, value in vars(self).items()}

    def list_items(self, directory: Path) -> DirectoryListing:
        from serving.jobs.directory_listing import DirectoryListing

        return DirectoryListing.from_directory(directory, self.boxes, self.tiles or 0, self.fps)

    def parse_levels(self) -> Levels:
        from sdk.imaging.levels import Levels

        channels = (self.channels or "").replace(",", " ").split()
        if not all(map(str.isdecimal, channels)):
            raise InvalidInputError(f"--channels takes numbers such as 4,1,2, not {self.channels!r}")
        if self.range and self.range[0] == self.range[1]:
            raise InvalidInputError("--range takes a low value, and then a higher one")
        low, high = self.range or (0, 0)
        return Levels(low, high, tuple(map(int, channels)))


@Parameter(name="*", group=Group.create_ordered("The model"))
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: OptionalLocalPath = None
    """A bundle directory to use instead of the default backbone with fewpick's policy."""
    backbone: Literal["default", "best", "dinov2", "fast", "large"] | None = None
    """DINOv2-small with CLIP; DINOv2-base with SigLIP 2; DINOv2-small, at 168 px, or -base alone."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device that runs the backbone."""


@Parameter(name="*", group=Group.create_ordered("A server, whose token is read from FEWPICK_TOKEN"))
@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    server: str | None = None
    """The server's address. For a pool, the default is localhost:50051."""
    tls: bool = False
    """Use TLS, trusting the system's certificate authorities."""
    tls_ca: Path | None = None
    """Use TLS, trusting the certificate authority in this file."""
    tls_cert: Path | None = None
    """The client certificate file, for mutual TLS."""
    tls_key: Path | None = None
    """The private key file of --tls-cert."""
    plaintext_token: bool = False
    """Send the token without TLS."""

    def connect(self) -> Api:
        from sdk.client.connection import Tls, connect_to_server

        secure = self.tls or self.tls_ca or self.tls_cert or self.tls_key
        if secure and self.plaintext_token:
            raise InvalidInputError("--plaintext-token does nothing with TLS; leave one out")
        tls = Tls(self.tls_ca, self.tls_cert, self.tls_key) if secure else None
        return connect_to_server(self.server or DEFAULT_SERVER, None, tls, self.plaintext_token, None)

    def connect_if_given(self, model: ModelOptions) -> Api | None:
        """Connect if --server was given, which excludes the `model` options."""
        if not self.server:
            reject_unused_options(
                {f"--{name.replace('_', '-')}": value for name, value in vars(self).items()}, "--server"
            )
            return None
        if model != ModelOptions():
            raise InvalidInputError("with --server, the server's own --model, --backbone and --device apply")
        return self.connect()
