"""Reading files, encoding features, and the catalogue of data sets."""
