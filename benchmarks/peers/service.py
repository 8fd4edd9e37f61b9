"""What a user would write in place of `predict` and `serve`.

python benchmarks/peers/service.py MODEL.onnx    # serves on a free port of loopback
"""

import io
import socket
import sys

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

BARE_SCRIPT = """
import sys, numpy as np, onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
side = session.get_inputs()[0].shape[-1]
pixels = np.asarray(Image.open(sys.argv[2]).convert("RGB").resize((side, side)), np.float32) / 255
print(session.run(None, {"images": pixels.transpose(2, 0, 1)[None]})[0].argmax())
"""


def plain_service(model: str) -> FastAPI:
    """One session with its defaults, which FastAPI calls from its pool of threads."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    side = session.get_inputs()[0].shape[-1]
    app = FastAPI()

    @app.post("/predict")
    def predict(file: UploadFile) -> dict[str, int]:
        image = Image.open(io.BytesIO(file.file.read())).convert("RGB").resize((side, side))
        pixels = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
        return {"best": int(session.run(None, {"images": pixels})[0].argmax())}

    return app


if __name__ == "__main__":
    config = uvicorn.Config(plain_service(sys.argv[1]), log_level="warning")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        uvicorn.Server(config).run([listener])
