"""Tables to logs (`infer_schema`, `read_log`, `validate`), and rows or requests to a policy's contexts."""
