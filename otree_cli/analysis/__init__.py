"""`fit` and `evaluate`: one pipeline from a log to a report, and its ways to hold rows out."""
