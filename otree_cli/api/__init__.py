"""fit, evaluate, predict, explain and load_policy: the one pipeline."""
