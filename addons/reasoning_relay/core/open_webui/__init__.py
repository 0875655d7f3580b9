"""All that the relay knows about Open WebUI. It was measured on 0.9.5 and 0.12.4."""
