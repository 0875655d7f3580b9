"""Learns from a refusal.

`complaints` reads it, `retries` says what to try next, with the help of `remedies`, and `trials` gives that lesson to
the client's next try. At later requests, `lapsing` finds the lesson again and sees how much of it still holds.
"""
