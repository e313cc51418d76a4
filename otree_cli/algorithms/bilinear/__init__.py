"""`bilinear`: a linear model for actions that have features."""
