"""The relay in front of other projects' real servers: llama.cpp's, and LiteLLM's proxy.

Clients reach the relay by base URL, and it has the shipped rules. A control goes straight to the server.

clients.py   the real Open WebUI, and a plain client that drops reasoning too
backends.py  scripted providers for LiteLLM to call
"""
