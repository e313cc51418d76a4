"""Files, DataFrames and the service's database as tables, and the writing of files."""
