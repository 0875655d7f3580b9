"""How much the relay reads. Traffic past a limit passes untouched."""

BODY = 128 * 2**20  # one request or response, after decompression
EVENT = 32 * 2**20  # one line of a stream; generated images arrive in one event
MODEL_LIST = 16 * 2**20  # the longest known, of several thousand models, have a few MB
NESTING = 200


class Unreadable(ValueError):
    """Traffic that the relay leaves alone. The message quotes none of it, so it is safe to log."""


def too_large(what: str, limit: int) -> Unreadable:
    return Unreadable(f"{what} is over the limit of {limit // 2**20} MiB")
