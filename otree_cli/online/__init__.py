"""The compiled per-round learners."""
