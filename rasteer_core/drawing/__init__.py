"""What every figure is built from, and how it leaves the page."""
