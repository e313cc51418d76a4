"""Columns to numbers: parsing, selection, encoding, hashing and scaling, and a sketch of training rows."""
