"""One folder for each thing that a user can ask for: its mathematics, passes, result, sentence and figures."""
