"""What every layer shares: errors, dtypes, size expressions, targets and the file container."""
