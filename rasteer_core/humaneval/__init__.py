"""HumanEval: its problems, the sandbox, and pass@1."""
