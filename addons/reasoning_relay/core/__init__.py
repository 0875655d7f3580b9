"""Everything that decides, as plain functions and values. Nothing here imports mitmproxy or a database."""
