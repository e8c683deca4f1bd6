"""How one prompt's answer travels between its tokens."""
