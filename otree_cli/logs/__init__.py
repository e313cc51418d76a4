"""Tables to logs: infer_schema, read_log and validate."""
