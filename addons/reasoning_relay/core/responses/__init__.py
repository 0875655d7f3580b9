"""The way back. `reader` follows a response to its outcome, `delivery` hands it on, and `storing` keeps it."""
