"""A script and a bare socket: the two ways in which these tests reach a station."""

import asyncio
import json
import re
from urllib.parse import urlsplit

import httpx

from station_protocol.operations.admin import CreateSignIn
from station_protocol.urls import parse_url

API = "/api/v1"
MESSAGES = "/rooms/demo/messages"


def bearer(url):
    return {"Authorization": f"Bearer {parse_url(url).key}"}


def waits(station):
    return station._backend.rooms.waiting


async def sign_in_token(station, name="operator"):
    return await station._backend.access.manage(CreateSignIn(name))


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["code"], error["message"]


class Script(httpx.AsyncClient):
    """Paths are under /api/v1, unless they are whole URLs."""

    def __init__(self, http_url, url=None, name=None, **options):
        headers = {**(bearer(url) if url else {}), **({"Station-Name": name} if name else {})}
        # Plain HTTP on loopback, so loading the system's certificates would only cost time.
        options = {"timeout": 60, "verify": False, **options}
        super().__init__(base_url=http_url + API, headers=headers, trust_env=False, **options)

    async def __call__(self, method, path, **arguments):
        where = "params" if method == "GET" else "json"
        response = await self.request(method, path, **{where: arguments})
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def say(self, body, **options):
        return (await self("POST", MESSAGES, body=body, **options))["message"]


async def events(response):
    """Server-Sent Events that have data, as dicts of their fields."""
    fields = {}
    async for line in response.aiter_lines():
        name, _, value = line.partition(": ")
        if line:
            fields[name] = value
            continue
        if "data" in fields:
            yield {**fields, "data": json.loads(fields["data"])}
        fields = {}


class Socket:
    """For what an HTTP library would not send, or would not let us see."""

    def __init__(self, station):
        self._station = station

    async def __aenter__(self):
        where = urlsplit(self._station.http_url)
        self.reader, self.writer = await asyncio.open_connection(where.hostname, where.port)
        return self

    async def __aexit__(self, *_):
        self.vanish()

    def vanish(self):
        self.writer.transport.abort()

    def request(self, method, path, body=b"", url=None, **headers):
        fields = {"Host": "127.0.0.1", **bearer(url or self._station.url)}
        if body and not headers:
            fields["Content-Length"] = len(body)
        fields |= {name.replace("_", "-"): value for name, value in headers.items()}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.writer.write(f"{method} {API}{path} HTTP/1.1\r\n{head}\r\n".encode() + body)

    async def answer(self):
        head = await self.reader.readuntil(b"\r\n\r\n")
        size = int(re.search(rb"content-length: (\d+)", head)[1])
        return int(head.split()[1]), json.loads(await self.reader.readexactly(size))
