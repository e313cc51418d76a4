"""`fit`, `evaluate` and `explain`: the pipeline from a log to a report, and its ways to hold rows out."""
