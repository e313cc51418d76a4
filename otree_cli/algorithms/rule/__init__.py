"""`rule`: a shallow decision tree that a person can read."""
