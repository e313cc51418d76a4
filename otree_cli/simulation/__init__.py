"""Logging policies, synthetic problems, and exact regret on finite problems."""
