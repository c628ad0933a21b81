"""aio-pika, aiohttp and uvloop, with SETNX."""

import asyncio
import gc
import ssl
from urllib.robotparser import RobotFileParser

import aio_pika
import aiohttp
import redis.asyncio as redis
import uvloop

from shared import AMQP_URL, REDIS_URL, WORKLOAD, write

IN_FLIGHT = {"slow": 500, "rules": 32, "real": 32}.get(WORKLOAD, 128)


async def main() -> None:
    seen = redis.Redis(connection_pool=redis.BlockingConnectionPool.from_url(REDIS_URL, max_connections=IN_FLIGHT))
    connector = aiohttp.TCPConnector(limit=0, limit_per_host=8, ssl=ssl.create_default_context(cafile="ca.pem"))
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    channel = await (await aio_pika.connect(AMQP_URL)).channel()
    await channel.set_qos(prefetch_count=IN_FLIGHT)

    robots: dict[str, asyncio.Task[RobotFileParser]] = {}

    async def read_robots(origin: str) -> RobotFileParser:
        rules = RobotFileParser()
        async with session.get(f"{origin}/robots.txt") as response:
            rules.parse((await response.text()).splitlines())
        return rules

    async def is_allowed(url: str) -> bool:
        origin = url[: url.index("/", 8)]
        if origin not in robots:
            robots[origin] = asyncio.create_task(read_robots(origin))
        return (await robots[origin]).can_fetch("peer", url)

    async def handle(message: aio_pika.abc.AbstractIncomingMessage) -> None:
        url = message.body.decode()
        if await seen.setnx(url, 1) and (WORKLOAD != "broad" or await is_allowed(url)):
            async with session.get(url) as response:
                write(url, await response.read())
        await message.ack()

    await (await channel.get_queue("peer")).consume(handle)
    await asyncio.Future()


gc.set_threshold(50_000)
uvloop.run(main())
