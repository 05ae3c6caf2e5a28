"""Files that are kept by their content."""
