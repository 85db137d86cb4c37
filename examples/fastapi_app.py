"""A web request that awaits a task's result, with the worker on the app's own event loop.

pip install fastapi uvicorn
pbqueue serve                                    # or set POCKETBASE_URL and a login
uvicorn --app-dir examples fastapi_app:app       # in the same folder
curl localhost:8000/factors/360
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException

from pbqueue import Fail, Queue, TaskFailed

factoring = Queue[int, list[int]]("factoring")


@factoring.handler(concurrency=8, timeout=10)
async def factor(number: int) -> list[int]:
    if number < 2:
        raise Fail("Give a number from 2 up.")
    factors, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            number //= divisor
        await asyncio.sleep(0)  # requests share this loop
    return [*factors, number]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with factoring.worker():
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/factors/{number}")
async def factors(number: int) -> list[int]:
    ref = await factoring.apush(number)
    try:
        return await ref.aresult(timeout=30)
    except TaskFailed as failure:
        # The first line sums it up. The rest may be a traceback, which is not for clients.
        raise HTTPException(422, failure.reason.partition("\n")[0]) from None
    except TimeoutError:
        await ref.acancel()
        raise HTTPException(504, "The workers are busy. Try again later.") from None
