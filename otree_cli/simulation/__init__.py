"""Labelled sets and synthetic problems turned into logs; the catalogue."""
