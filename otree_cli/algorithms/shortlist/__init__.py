"""`shortlist`: a hashed linear model for many actions."""
