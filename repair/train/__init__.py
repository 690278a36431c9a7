"""Training models on a user's own scans, masks and decisions."""
