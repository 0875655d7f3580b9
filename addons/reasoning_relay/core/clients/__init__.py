"""What the relay knows about the programs that call it."""
