"""What every layer shares: errors, dtypes, sizes, targets and files."""
