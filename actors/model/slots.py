"""A limit on requests at once, shared fairly among tenants."""

import asyncio
from collections import OrderedDict


class Slots:
    """A semaphore that serves its waiters round-robin by tenant, so one tenant's flood cannot starve another."""

    def __init__(self, count: int) -> None:
        self._free = count
        # Tenants in the order of their next turn, each with its waiters in order of arrival.
        self._waiting: OrderedDict[str, OrderedDict[asyncio.Future[None], None]] = OrderedDict()

    async def acquire(self, tenant: str) -> None:
        if self._free:
            self._free -= 1
            return
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, OrderedDict())[granted] = None
        try:
            await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                self._withdraw(tenant, granted)
            else:  # the slot arrived together with the cancellation
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            tenant, waiters = next(iter(self._waiting.items()))
            granted = next(iter(waiters))
            self._withdraw(tenant, granted)
            if not granted.cancelled():
                if waiters:
                    self._waiting.move_to_end(tenant)
                granted.set_result(None)
                return
        self._free += 1

    def _withdraw(self, tenant: str, granted: asyncio.Future[None]) -> None:
        if waiters := self._waiting.get(tenant):
            waiters.pop(granted, None)
            if not waiters:
                del self._waiting[tenant]
