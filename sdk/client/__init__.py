"""The Python client: `Client`, and `AsyncClient` for asyncio."""

from sdk.api.responses import (
    AuditStatus,
    Disagreement,
    Label,
    LabelReview,
    Model,
    Pick,
    PoolDescription,
    PoolItem,
    RevokedStep,
    Slice,
    SliceBounds,
)
from sdk.client.asynchronous import AsyncAudit, AsyncClient, AsyncPool
from sdk.client.audit import Audit
from sdk.client.connection import Tls
from sdk.client.pool import Pool
from sdk.client.results import AddResult, Picks, Prediction, Predictions
from sdk.client.synchronous import Client
from sdk.imaging.levels import Levels
from sdk.imaging.regions import Region

__all__ = [
    "AddResult",
    "AsyncAudit",
    "AsyncClient",
    "AsyncPool",
    "Audit",
    "AuditStatus",
    "Client",
    "Disagreement",
    "Label",
    "LabelReview",
    "Levels",
    "Model",
    "Pick",
    "Picks",
    "Pool",
    "PoolDescription",
    "PoolItem",
    "Prediction",
    "Predictions",
    "Region",
    "RevokedStep",
    "Slice",
    "SliceBounds",
    "Tls",
]
