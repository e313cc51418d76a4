"""A policy at work: one row, a request or a whole file, with budgets and hold-outs."""
