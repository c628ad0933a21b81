"""Celery with late acks, no result backend and a deep prefetch."""

from celery import Celery

from blocking import fetch_once
from shared import AMQP_URL

app = Celery(broker=AMQP_URL)
app.conf.update(task_default_queue="peer", task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=64)


@app.task
def fetch(url: str) -> None:
    fetch_once(url)
