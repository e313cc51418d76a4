"""Brackets of binary classifiers and the ways to train them."""
