"""Many scans at once: a batch of cases, and the statistics of a cohort. The package itself imports nothing."""
