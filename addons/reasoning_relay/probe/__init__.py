"""Finds out whether a provider reads the reasoning that it is sent.

`provider` sends the requests, `chat` plays a short chat through the relay's own pipeline, and `measuring` compares
counts of prompt tokens and looks for a better rule. `cli.probe` leads through these steps.
"""


class CannotTell(Exception):
    """Ends the probe. It says why, and quotes no secret."""
