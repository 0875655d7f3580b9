"""The way to the provider: `plan` reads a request, `mend` makes it valid, and `restore` writes its reasoning in."""
