"""Gives models back the reasoning that a chat client drops. docs/internals.md maps the packages."""
