"""Carries events from the generating threads to the event loop, and cancellation the other way."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from toolbound.chat.events import Event
from toolbound.chat.plan import Plan
from toolbound.decoding.generation import Generation

T = TypeVar("T")
KEEP_ALIVE_SECONDS = 15.0


async def replies(plan: Plan, count: int) -> AsyncGenerator[tuple[int, Event | None]]:
    """The events of `count` replies, each with its reply's index, and None when a keep-alive is due.

    Closing this cancels them.
    """
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[tuple[int, Event | None] | Exception | None] = asyncio.Queue()

    def run(index: int, generation: Generation) -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                for event in generation.events():
                    loop.call_soon_threadsafe(queue.put_nowait, (index, event))
            except Exception as error:
                loop.call_soon_threadsafe(queue.put_nowait, error)
            loop.call_soon_threadsafe(queue.put_nowait, None)

    async def tick() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            queue.put_nowait((0, None))

    generations, ticker = [Generation(plan, index) for index in range(count)], loop.create_task(tick())
    try:
        for numbered in enumerate(generations):
            threading.Thread(target=run, args=numbered, name="reply", daemon=True).start()
        for _ in generations:
            while item := await queue.get():
                if isinstance(item, Exception):
                    raise item
                yield item
    finally:
        ticker.cancel()
        for generation in generations:
            generation.cancel()


async def while_connected(http: Request, work: Awaitable[T]) -> T:
    """Cancels `work` if the client goes away. For a request whose body has been read."""
    task, gone = asyncio.ensure_future(work), asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        gone.cancel()
