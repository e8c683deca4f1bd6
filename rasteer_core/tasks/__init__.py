"""Tasks, and the text they are made from."""
