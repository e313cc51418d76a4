"""Reductions to binary classification: the Offset Tree and its forest, tournaments, and Costing."""
