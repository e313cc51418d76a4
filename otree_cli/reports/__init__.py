"""Reports, explanations and tables as terminal text, Markdown, LaTeX, HTML, SQL and figures."""
