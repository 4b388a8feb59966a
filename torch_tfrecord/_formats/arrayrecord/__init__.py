"""ArrayRecord files. docs/formats.md has the layout."""
