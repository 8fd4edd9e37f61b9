"""The page on which to try the service. It is one document that loads nothing from elsewhere."""

import base64
import hashlib
from importlib.resources import files


def read_page() -> tuple[str, dict[str, str]]:
    """Return the page, with a policy that lets it run its one script and reach only the service."""
    folder = files(__package__)
    markup = folder.joinpath("page.html").read_text("utf-8")
    style = folder.joinpath("page.css").read_text("utf-8")
    script = folder.joinpath("page.js").read_text("utf-8")
    markup = markup.replace("<style></style>", f"<style>{style}</style>")
    markup = markup.replace("<script></script>", f"<script>{script}</script>")

    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data: blob:; connect-src 'self'; frame-ancestors 'none'"
    )
    return markup, {"Content-Security-Policy": policy}
