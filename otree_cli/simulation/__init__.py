"""Labelled data sets and synthetic problems, the logs and streams simulated from them, and exact regret."""
