"""Decisions over HTTP, and their store."""
