"""Estimators, intervals, checks on a log, and the verdict."""
