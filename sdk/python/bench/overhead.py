"""For "sandbar-bench sdks"."""

import asyncio
import http.client
import inspect
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import httpx

import sandbar
import sandbar.aio

NODE, PATH, CODE = os.environ["SANDBAR_URL"], "/v1/sandboxes/bench/run", "6 * 7"
HEADERS = {"Authorization": "Bearer " + os.environ["SANDBAR_TOKEN"]}


def blocking() -> dict[str, Callable[[], Any]]:
    box, client, connection = (
        sandbar.get_sandbox("bench"),
        httpx.Client(headers=HEADERS),
        http.client.HTTPConnection(NODE.removeprefix("http://")),
    )

    def lean() -> Any:
        connection.request("POST", PATH, json.dumps({"code": CODE}).encode(), HEADERS)
        return json.load(connection.getresponse())["result"]

    return {
        "sdk": lambda: box.run_code(CODE).result,
        "httpx": lambda: client.post(NODE + PATH, json={"code": CODE}).json()["result"],
        "http.client": lean,
    }


def awaiting() -> dict[str, Callable[[], Any]]:
    box, client = sandbar.aio.get_sandbox("bench"), httpx.AsyncClient(headers=HEADERS)

    async def sdk() -> Any:
        return (await box.run_code(CODE)).result

    async def bare() -> Any:
        return (await client.post(NODE + PATH, json={"code": CODE})).json()["result"]

    return {"sdk": sdk, "httpx": bare}


async def main() -> None:
    ways = blocking() if sys.argv[1] == "sync" else awaiting()
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(int(os.environ["ROUNDS"])):
        for name, run in ways.items():
            began, result = time.perf_counter(), run()
            if (await result if inspect.iscoroutine(result) else result) != 42:
                sys.exit(f"{name} gave another result")
            times[name].append(1000 * (time.perf_counter() - began))
    print(json.dumps(times))


asyncio.run(main())
