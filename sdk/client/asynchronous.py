"""The asyncio client: it runs the blocking client's methods in a thread pool.

Reading files, encoding images and parsing large responses would all block the event loop, so whole
operations run in threads. Cancelling the awaiting task cancels its RPCs.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Concatenate, Self

from sdk.client.audit import Audit
from sdk.client.channel import CancellationScope, current_scope
from sdk.client.connection import Tls
from sdk.client.pool import Pool
from sdk.client.synchronous import Client

_EXECUTOR = ThreadPoolExecutor(64, "fewpick")


def _create_async_method[**P, T](
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Return a coroutine method that calls the blocking `method` on `self._blocking` in a thread."""

    @wraps(method)
    async def run_in_thread(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        context, scope = copy_context(), CancellationScope()
        context.run(current_scope.set, scope)
        bound_call = partial(method, self._blocking, *args, **kwargs)
        try:
            return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, context.run, bound_call)
        finally:
            scope.cancel()

    return run_in_thread


class AsyncAudit:
    """The asyncio counterpart of `Audit`."""

    def __init__(self, blocking: Audit) -> None:
        self._blocking, self.number = blocking, blocking.number

    draw = _create_async_method(Audit.draw)
    status = _create_async_method(Audit.status)
    results = _create_async_method(Audit.results)


class AsyncPool:
    """The asyncio counterpart of `Pool`. `await pool.size()` replaces `len(pool)`."""

    def __init__(self, blocking: Pool) -> None:
        self._blocking, self.name = blocking, blocking.name

    async def audit(self, *, restart: bool = False) -> AsyncAudit:
        return AsyncAudit(await _create_async_method(Pool.audit)(self, restart=restart))

    async def find_audit(self) -> AsyncAudit | None:
        audit = await _create_async_method(Pool.find_audit)(self)
        return AsyncAudit(audit) if audit else None

    add = _create_async_method(Pool.add)
    add_embeddings = _create_async_method(Pool.add_embeddings)
    set_metadata = _create_async_method(Pool.set_metadata)
    set_group_key = _create_async_method(Pool.set_group_key)
    set_labels = _create_async_method(Pool.set_labels)
    add_labels = _create_async_method(Pool.add_labels)
    remove_labels = _create_async_method(Pool.remove_labels)
    reject_labels = _create_async_method(Pool.reject_labels)
    set_classes = _create_async_method(Pool.set_classes)
    remove_class = _create_async_method(Pool.remove_class)
    undo = _create_async_method(Pool.undo)
    rename_label = _create_async_method(Pool.rename_label)
    skip = _create_async_method(Pool.skip)
    reserve = _create_async_method(Pool.reserve)
    remove = _create_async_method(Pool.remove)
    delete = _create_async_method(Pool.delete)
    select_next = _create_async_method(Pool.select_next)
    classify = _create_async_method(Pool.classify)
    search = _create_async_method(Pool.search)
    review_labels = _create_async_method(Pool.review_labels)
    export_classifier = _create_async_method(Pool.export_classifier)
    list_items = _create_async_method(Pool.list_items)
    list_slices = _create_async_method(Pool.list_slices)
    labels = _create_async_method(Pool.labels)
    provenance = _create_async_method(Pool.provenance)
    history = _create_async_method(Pool.history)
    describe = _create_async_method(Pool.describe)
    size = _create_async_method(Pool.__len__)


class AsyncClient:
    """The asyncio counterpart of `Client`. Up to 64 calls run concurrently."""

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        token: str | None = None,
        tls: Tls | None = None,
        plaintext_token: bool = False,
        timeout: float | None = None,
    ) -> None:
        self._blocking = Client(
            address, token=token, tls=tls, plaintext_token=plaintext_token, timeout=timeout, progress=False
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def pool(self, name: str, *, multi_label: bool = False) -> AsyncPool:
        return AsyncPool(self._blocking.pool(name, multi_label=multi_label))

    select_next = _create_async_method(Client.select_next)
    classify = _create_async_method(Client.classify)
    search = _create_async_method(Client.search)
    review_labels = _create_async_method(Client.review_labels)
    export_classifier = _create_async_method(Client.export_classifier)
    embed = _create_async_method(Client.embed)
    model = _create_async_method(Client.model)
    pools = _create_async_method(Client.pools)
    close = _create_async_method(Client.close)
