"""Bytes on the wire: JSON text, compression and the framing of streams. Nothing here knows what a chat is."""
