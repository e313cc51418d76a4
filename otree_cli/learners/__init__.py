"""Base classifiers, regressors and reward models, with their fitted forms and the stack that blends them."""
