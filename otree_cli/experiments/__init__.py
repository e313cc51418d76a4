"""Configs, the grid of cells that they describe, and the published claims."""
