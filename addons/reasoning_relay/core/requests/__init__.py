"""The way to the provider: `plan` reads a request, and `restore` writes its reasoning in.

`settings` and `repair` make the rest of it valid. `choosing` picks the reasoning for each of its `cases`.
"""
