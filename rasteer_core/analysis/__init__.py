"""Reading components through the logit lens: scores, rankings and explanations."""
