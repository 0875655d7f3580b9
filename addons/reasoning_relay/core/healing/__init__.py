"""Learns from a refusal: `remedies` chooses one of the `lessons`, and `trials` gives it to the client's next try."""
