"""`auto`: the choice of an algorithm, and the blend that it learns from a log in memory."""
