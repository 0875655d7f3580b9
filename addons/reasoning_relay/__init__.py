"""Gives models back the reasoning that a chat client drops. docs/architecture.md maps the packages."""
