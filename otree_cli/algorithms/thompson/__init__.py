"""`thompson`: the live learner, a Bayesian linear model whose priors come from the data."""
