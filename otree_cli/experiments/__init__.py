"""Experiments: their configs, cells, schedulers and result folders, and the published claims."""
