"""The exception hierarchy of fewpick. Every message is safe to return to a caller."""


class FewpickError(Exception):
    """The base class of fewpick's errors. It is raised directly for an internal server error."""


class InvalidInputError(FewpickError, ValueError):
    """The request is invalid regardless of the server's state."""


class NotFoundError(FewpickError):
    """The request names a pool, an image or a file that does not exist."""


class PreconditionError(FewpickError):
    """The request is well formed, but the current state of the pool or server does not allow it."""


class ConflictError(FewpickError):
    """The request would replace an existing item with different content."""


class UnauthenticatedError(FewpickError):
    """The call's token is missing or incorrect."""


class OverloadedError(FewpickError):
    """The server has reached its concurrency or memory limit. The call is safe to retry."""


class UnavailableError(FewpickError):
    """The server cannot be reached, or is starting or stopping."""


class DeadlineError(FewpickError):
    """The call expired or was cancelled before it finished."""


class StorageError(PreconditionError):
    """The disk is full, or stored data cannot be read."""


class NewerFormatError(StorageError):
    """The file has a format version that only a later release of fewpick can read."""


class BundleError(FewpickError):
    """A model bundle or a training run is missing, corrupt, or in a newer format."""


class DeviceError(FewpickError):
    """The requested compute device is unavailable or fails to run the model."""
