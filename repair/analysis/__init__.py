"""Everything that follows from a case's final mask, and its files."""
