"""The log, the model protocol, folds, errors, limits and seeds."""
