"""A web app that counts primes in the background. One job kills its worker, and one must fail."""

import asyncio
import math
import os
import socket
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from broker import Queue, QueueJob, RemoteError, Station, connect


def count_primes(job: QueueJob) -> int:
    if job.payload == "1000" and job.deliveries == 1:
        os._exit(1)  # A power cut, in the middle of a job.
    numbers = range(2, int(job.payload))
    return sum(all(n % each for each in range(2, math.isqrt(n) + 1)) for n in numbers)


def web_app(primes: Queue) -> Starlette:
    async def start(request):
        ticket = await primes.submit("primes.count", (await request.body()).decode())
        return PlainTextResponse(f"/counts/{ticket.id}", 202)  # It is on disk by now.

    async def result(request):
        try:
            return PlainTextResponse(str(await primes.ticket(request.path_params["id"]).result(60)))
        except RemoteError as error:
            return PlainTextResponse(str(error))

    return Starlette(
        routes=[Route("/counts", start, methods=["POST"]), Route("/counts/{id}", result)]
    )


def browse(site: str) -> None:
    fetch = build_opener(ProxyHandler({})).open
    for below in ("100", "1000", "ten"):
        path = fetch(f"{site}/counts", below.encode()).read().decode()
        print(f"primes below {below}:", fetch(site + path).read().decode())


async def main(data_dir: str) -> None:
    async with Station(data_dir, port=0) as station, connect(station.url) as node:
        primes = await node.open_queue("primes", max_deliveries=2)
        workers = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "broker", "work", "primes", "job_queue:count_primes"),
            cwd=Path(__file__).parent,
            env=os.environ | {"STATION_URL": station.url},
        )
        try:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                web = uvicorn.Server(uvicorn.Config(web_app(primes), log_level="warning"))
                serving = asyncio.create_task(web.serve([listener]))
                await asyncio.to_thread(browse, f"http://127.0.0.1:{listener.getsockname()[1]}")
                web.should_exit = True
                await serving
        finally:
            workers.terminate()
            await workers.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(directory))
