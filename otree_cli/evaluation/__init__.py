"""Off-policy estimators and their intervals, checks on a log, and the report with its verdict."""
