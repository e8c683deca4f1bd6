"""Models, the scheduler and the cache, and the one way to run, to replace and to take a gradient."""
