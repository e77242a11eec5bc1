"""JSON for text that may hold lone surrogates, as file names and cut-up emoji do.

msgspec refuses them, so such values take the standard library's slower path.
"""

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
MAX_DEPTH = 100
_encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def encode(value: Any) -> bytes:
    """Encode without loss, for storage."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def encode_well_formed(value: Any) -> bytes:
    """Encode for other programs, which reject lone surrogates: each becomes U+FFFD."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return well_formed(json.dumps(msgspec.to_builtins(value), ensure_ascii=False)).encode()


def well_formed(text: str) -> str:
    """Join the halves of surrogate pairs, and replace those that stand alone."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def decode(decoder: msgspec.json.Decoder[T], data: bytes | str) -> T:
    """Decode what `encode` wrote. Raises ValueError for anything that does not fit."""
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            raise
        except ValueError:
            value: T = msgspec.convert(json.loads(data), decoder.type, str_keys=True)
            return value
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def parse_object(text: str) -> dict[str, Any]:
    """Read text that `is_object` has passed."""
    return _decode_object(text)


def is_object(text: str) -> bool:
    """Whether the text is a JSON object that strict parsers take: no NaN, and no deep nesting."""
    try:
        value = _decode_object(text)
    except (ValueError, RecursionError):
        return False
    return len(text) <= 2 * MAX_DEPTH or _depth(value) <= MAX_DEPTH


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
    return depth
