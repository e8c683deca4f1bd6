"""The paper's experiments, its reviewers' objections, and our extensions."""
