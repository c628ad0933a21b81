"""With `describe` it says which options the spider's settings come to. With `serve` it is the worker's parser."""

import json
import sys

from leveret._pipe import Pipe, described
from leveret._scrapy import Refused


def main() -> None:
    pipe, launch = Pipe(), json.loads(sys.argv[2])
    try:
        from leveret._scrapy import project, runner, settings

        process, crawler = project.load(launch["spider"], launch["settings"])
        if sys.argv[1] == "describe":
            return pipe.greet(**settings.describe(crawler, launch["arguments"]))
        runner.serve(process, crawler, launch["arguments"], pipe)
    except Refused as refusal:
        pipe.greet(error=str(refusal))
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name in ("scrapy", "twisted")
        pipe.greet(error=f"{sys.executable} lacks Scrapy; `pip install scrapy`" if is_missing else described(error))


main()
