"""Python to IR: `@graph`, `@operator` and the values that they trace."""
