"""Base classifiers and regressors."""
