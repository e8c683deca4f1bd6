"""What a model is: its architecture, finding and loading it, its tokens, and one forward."""
