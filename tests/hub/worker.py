"""Runs commands and code for the tests, in a process whose Hub client points at the stand-in.

The client reads its endpoint once, at import. One process for all tests also imports torch once.
"""

import io
import json
import os
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout

from huggingface_hub import constants

from trunkhub.publishing import repository
from trunkhub_cli.app import main


def run(request):
    try:
        if "code" in request:
            exec(request["code"], {})
        else:
            main(request["arguments"])
    except SystemExit as stop:
        return stop.code
    except Exception:
        traceback.print_exc()
        return -1
    return 0


if __name__ == "__main__":
    assert constants.ENDPOINT.startswith("http://127.0.0.1:")
    repository.WAITS = (0.0,) * len(repository.WAITS)
    usual = dict(os.environ)
    for line in sys.stdin:
        request = json.loads(line)
        os.environ.clear()
        os.environ.update(usual | request["environment"])
        constants.HF_HUB_CACHE = os.environ["HF_HUB_CACHE"]
        constants.HF_HUB_OFFLINE = os.environ["HF_HUB_OFFLINE"] == "1"
        repository.TIMEOUT = float(os.environ.get("TIMEOUT", 60))
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            code = run(request)
        print(json.dumps([code, out.getvalue(), err.getvalue()]), flush=True)
