"""Small JPEG pictures for pages and galleries."""

import base64
import io

from PIL import Image, ImageOps


def thumbnail(image: Image.Image, side: int = 192) -> bytes:
    encoded = io.BytesIO()
    ImageOps.fit(image, (side, side)).save(encoded, "JPEG", quality=80)
    return encoded.getvalue()


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
