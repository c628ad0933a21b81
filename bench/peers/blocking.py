"""The fetch of the blocking peers: SETNX, then requests with a kept connection for every host."""

import redis
import requests

from shared import REDIS_URL, write

seen = redis.Redis(connection_pool=redis.BlockingConnectionPool.from_url(REDIS_URL, max_connections=200))
session = requests.Session()
# Looking for proxies in the environment would cost as much as the request.
session.trust_env = False
session.mount("http://", requests.adapters.HTTPAdapter(pool_connections=256, pool_maxsize=8))


def fetch_once(url: str) -> None:
    if seen.setnx(url, 1):
        write(url, session.get(url, timeout=30).content)
