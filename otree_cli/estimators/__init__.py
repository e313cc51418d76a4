"""Off-policy estimates and diagnostics: arrays in, numbers out."""
