"""A response on its way to the client: decoded, framed and read, without holding it up."""
