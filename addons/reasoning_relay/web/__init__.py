"""What the relay adds to mitmweb: a flow list that tells the story, and views of a loop and a reply."""
