"""Applying plans: evaluation, controls, search, fitting, generation and export."""
