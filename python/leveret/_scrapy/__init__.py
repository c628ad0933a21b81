"""Runs a Scrapy spider for a worker. Its callbacks, middleware and pipelines are Scrapy's own code, and Leveret is the
scheduler, the dupefilter and the downloader.

`project` finds the spider and `settings` maps its settings. `runner` takes each page through the spider, `versions`
hides how Scrapy's releases differ, and `requests` and `tagged` turn a request into a task and back.
"""


class Refused(Exception):
    """Something that Leveret cannot honour. The message names it, and says what to do."""
