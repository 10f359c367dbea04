"""Seeded random uses of Paddle's Python API, which Paddle saves for us to run."""
