"""The rules file: `reader` turns it into rules, `policy` turns rules into what applies to one request."""
