"""Results as terminal text, Markdown, LaTeX, HTML and figures."""
