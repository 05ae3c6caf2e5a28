"""A first look at a request, for what the SDK would answer with no more than "Parse error"."""

import json
from typing import Any

from mcp import types


def peek(raw: str | bytes) -> dict[str, Any]:
    """The message, or nothing if it is not a JSON object."""
    try:
        message = json.loads(raw)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def surrogate_refusal(message: dict[str, Any]) -> types.JSONRPCError | None:
    """The answer to a tool call whose arguments are not Unicode."""
    match message:
        case {"id": int() | str() as request, "params": {"arguments": dict(arguments)}} if (
            not isinstance(request, bool)
        ):
            for name, value in arguments.items():
                if _has_surrogate([name, value]) and not _has_surrogate(request):
                    why = (
                        f"{name!a:.80} holds a lone surrogate, which is half of a character; "
                        "nothing was done, so send it again as valid Unicode"
                    )
                    error = types.ErrorData(code=types.INVALID_PARAMS, message=why)
                    return types.JSONRPCError(jsonrpc="2.0", id=request, error=error)
    return None


def _has_surrogate(value: object) -> bool:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return True
    except RecursionError:
        pass  # The SDK refuses it for its depth.
    return False
