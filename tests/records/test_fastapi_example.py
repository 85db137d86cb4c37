import asyncio
import runpy
from pathlib import Path

import httpx

EXAMPLE = Path(__file__).parents[2] / "examples/fastapi_app.py"


def test_requests_await_results_from_the_worker_in_the_lifespan(connection):
    app = runpy.run_path(str(EXAMPLE))["app"]

    async def ask(*numbers):
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
        async with app.router.lifespan_context(app), client:
            return await asyncio.gather(*(client.get(f"/factors/{n}") for n in numbers))

    many, prime, refused = asyncio.run(ask(360, 97, 1))
    assert (many.json(), prime.json()) == ([2, 2, 2, 3, 3, 5], [97])
    assert (refused.status_code, refused.json()["detail"]) == (422, "Give a number from 2 up.")
    assert connection.workers() == []
