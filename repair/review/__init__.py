"""Reviewing links: what GapReview does, without its panel. It needs only what Slicer bundles."""
