"""The engine for tables: slopes, effects of levels and words, and boosted trees, all on binned rows."""
