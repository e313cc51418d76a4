"""Fitted models as plain data, and the policy file."""
