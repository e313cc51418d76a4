"""Base classifiers and regressors, and cross-fitting."""
