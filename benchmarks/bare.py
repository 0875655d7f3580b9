"""The baseline: a mitmdump addon that only streams."""


def responseheaders(flow):
    flow.response.stream = True
