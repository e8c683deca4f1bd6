"""The edges between components, over a task."""
