"""A web app queues jobs for three workers. One worker is killed, and one job can never be done."""

import asyncio
import multiprocessing
import os
import signal
import socket
import tempfile
from urllib.request import ProxyHandler, build_opener

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from broker import Station, Stream, connect, sync


def web_app(jobs: Stream) -> Starlette:
    async def square(request: Request) -> JSONResponse:
        text = (await request.body()).decode()
        # The 202 goes out once the job is on disk. A repeated request adds no second job.
        seq = await jobs.append("jobs.square", text, idempotency_key=request.path_params["id"])
        return JSONResponse({"job": seq}, 202)

    return Starlette(routes=[Route("/squares/{id}", square, methods=["POST"])])


def work(url: str) -> None:
    with sync.connect(url) as node:
        results = node.stream("results")
        for job in node.stream("jobs").consume("workers", max_deliveries=3, prefetch=1):
            if job.payload == "7" and job.deliveries == 1:
                os.kill(os.getpid(), signal.SIGKILL)  # A power cut, in the middle of a job.
            try:
                square = int(job.payload) ** 2
            except ValueError as error:
                job.retry(delay=0.1, reason=str(error))
                continue
            # A job may be done twice, and the key keeps its result from being stored twice.
            results.append("results.square", square, idempotency_key=str(job.seq))
            job.ack()


def browse(port: int) -> None:
    for number, text in enumerate([*"123456789", "ten"]):
        url = f"http://127.0.0.1:{port}/squares/{number}"
        build_opener(ProxyHandler({})).open(url, text.encode()).close()


async def main(data_dir: str) -> None:
    async with Station(data_dir, port=0) as station, connect(station.url) as node:
        jobs = await node.open_stream("jobs", ["jobs.>"], max_age=7 * 86_400)
        results = await node.open_stream("results", ["results.>"])
        spawn = multiprocessing.get_context("spawn")
        workers = [spawn.Process(target=work, args=(station.url,), daemon=True) for _ in range(3)]
        for worker in workers:
            worker.start()

        with socket.create_server(("127.0.0.1", 0)) as listener:
            web = uvicorn.Server(uvicorn.Config(web_app(jobs), log_level="warning"))
            serving = asyncio.create_task(web.serve([listener]))
            await asyncio.to_thread(browse, listener.getsockname()[1])
            web.should_exit = True
            await serving

        while [group.lag for group in (await jobs.info()).groups] != [0]:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        print("results:", sorted([each.payload async for each in results.records(follow=False)]))
        print("workers left:", sum(worker.is_alive() for worker in workers))
        for letter in await jobs.dead_letters("workers"):
            print(
                f"dead letter {letter.payload!r}, tried {letter.deliveries} times: {letter.reason}"
            )
        for worker in workers:
            worker.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(directory))
