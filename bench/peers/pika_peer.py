"""pika and requests. Against a slow site it fetches on threads."""

from concurrent.futures import ThreadPoolExecutor

import pika

from blocking import fetch_once
from shared import AMQP_URL, WORKLOAD

connection = pika.BlockingConnection(pika.URLParameters(AMQP_URL))
channel = connection.channel()
channel.basic_qos(prefetch_count=500)
threads = ThreadPoolExecutor(150)


def on_thread(url: str, tag: int) -> None:
    fetch_once(url)
    connection.add_callback_threadsafe(lambda: channel.basic_ack(tag))


for method, _, body in channel.consume("peer"):
    if WORKLOAD == "slow":
        threads.submit(on_thread, body.decode(), method.delivery_tag)
    else:
        fetch_once(body.decode())
        channel.basic_ack(method.delivery_tag)
