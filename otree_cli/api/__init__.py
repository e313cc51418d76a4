"""The decider, its file, and the one pipeline of fit and evaluate."""
