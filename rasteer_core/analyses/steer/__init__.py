"""What a plan does: to accuracy, to a continuation, and to general text."""
