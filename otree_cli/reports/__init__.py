"""Result types, and their terminal, Markdown, LaTeX and figure forms."""
