"""The service as a real process."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx


@contextmanager
def serving(model, *options, key=""):
    command = [sys.executable, "-m", "trunkhub_cli", "serve", model, "--port", "0", *options]
    environment = os.environ | {"TRUNKHUB_API_KEY": key}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(m[0] for line in process.stderr if (m := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                client.process = process
                yield client
        finally:
            process.kill()
