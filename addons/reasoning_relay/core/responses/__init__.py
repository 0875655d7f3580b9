"""The way back: `reader` follows a response, `delivery` hands it to the client, and `storing` keeps its reply."""
