"""GapReview's panel, and what it draws in the views."""
