"""A FastAPI app whose tasks run on its own event loop.

pip install fastapi uvicorn
pbqueue serve              # or set POCKETBASE_URL and a login
uvicorn app:app            # in the same folder
curl localhost:8000/factors/360
curl -X POST "localhost:8000/signups?address=ada@example.com"
pytest                     # needs no server of yours
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException

from pbqueue import Fail, Retry, TaskFailed, Worker, task


async def deliver(address: str, text: str) -> None:
    """Put your mail provider here."""
    print(f"To {address}: {text}")


@task(retry=Retry(max_attempts=8, delay=60), timeout=30)
async def welcome(address: str) -> None:
    await deliver(address, "Welcome!")


@task(timeout=10)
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
    async with Worker(welcome, factor, concurrency=8):
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/signups", status_code=202)
async def sign_up(address: str) -> None:
    """The key makes a double click send one mail."""
    await welcome.using(key=address).apush(address)


@app.get("/factors/{number}")
async def factors(number: int) -> list[int]:
    ref = await factor.apush(number)
    try:
        return await ref.aresult(timeout=30)
    except TaskFailed as failure:
        # The first line sums it up. The rest may be a traceback, which is not for clients.
        raise HTTPException(422, failure.reason.partition("\n")[0]) from None
    except TimeoutError:
        await ref.acancel()
        raise HTTPException(504, "The workers are busy. Try again later.") from None
