"""`python -m leveret` is the `leveret` command."""

import os
import sys

from leveret._client import command

os.execv(command(), ["leveret", *sys.argv[1:]])
