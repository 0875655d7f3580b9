"""Learns from a provider's refusal, so that the client's next try passes."""
