"""Decides which stored reply an assistant message is, if any. docs/matching.md gives the reasons."""
