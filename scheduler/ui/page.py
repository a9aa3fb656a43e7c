"""The page as one HTML text, for the server and for an export alike."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib.resources import files

# They share one scope, and `app.js` starts the page.
_SCRIPTS = ("dom", "data", "parts", "map", "node", "room", "pending", "teams", "risks", "what_if", "app")


def page(answers: Mapping[str, object] | None = None) -> str:
    """With `answers` the page holds all that it shows, and may ask for nothing."""
    style, script = _read("style.css"), "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"connect-src '{'self' if answers is None else 'none'}'; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    held = json.dumps(answers, separators=(",", ":")).replace("<", "\\u003c")  # So that no text can end its element.
    return _read("index.html").format(policy=policy, style=style, script=script, answers=held)


def _read(name: str) -> str:
    return files("scheduler.ui").joinpath("static", name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
