"""Secrets: 256 random bits after a prefix that says what they are for."""

import hashlib
import re
import secrets

KEY_PREFIX = "qsk_"
LINK_PREFIX = "qsl_"
SESSION_PREFIX = "qss_"

_BODY = re.compile("[A-Za-z0-9_-]{43}")


def new_token(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)


def is_token(text: str, prefix: str) -> bool:
    return text.startswith(prefix) and _BODY.fullmatch(text, len(prefix)) is not None


def digest(token: str) -> str:
    """What is stored. A secret of this strength gains nothing from a salt or a slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
