"""The real Open WebUI, talking through a real mitmdump to scripted providers.

harness/         installs, boots and drives Open WebUI
providers/       upstreams that enforce each provider's contract
stories.py       what the user asks and the model replies
record_flows.py  makes the fixtures in flows/
"""
