"""The rules file: `reader` turns it into rules, and `policy` adds up those that match one request."""
