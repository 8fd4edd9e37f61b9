"""Cross-entropy that goes wrong as the environment says, so that the recipe stays the same."""

import json
import os
import signal
import time

from torch.nn.functional import cross_entropy

from trunkhub_train.methods import Method


class Faulty(Method):
    per_sample = True
    calls = 0

    def forward(self, batch):
        fault = json.loads(os.environ.get("FAULT", "{}"))
        loss = cross_entropy(batch.logits, batch.labels)
        self.calls += 1
        if self.calls not in fault.get("steps", ()):
            return {"ce": loss}
        if fault.get("rank", 0) != int(os.environ.get("RANK", 0)):
            return {"ce": loss}
        if "signal" in fault:
            os.kill(os.getpid(), getattr(signal, fault["signal"]))
        time.sleep(fault.get("sleep", 0))
        if "gradient" in fault:
            return {"ce": loss + (0 * batch.logits.sum()).sqrt()}
        return {"ce": loss * fault.get("times", 1) + fault.get("plus", 0)}
