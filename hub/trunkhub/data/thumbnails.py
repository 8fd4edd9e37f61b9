"""Small JPEG pictures for pages and galleries."""

import base64
import io

from PIL import Image


def thumbnail(image: Image.Image, side: int = 192) -> bytes:
    """Shrink the whole image, as a square crop could cut off the very thing that matters."""
    scale = side / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    encoded = io.BytesIO()
    image.resize(size, reducing_gap=2).save(encoded, "JPEG", quality=80)
    return encoded.getvalue()


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
