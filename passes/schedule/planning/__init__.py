"""Plans, the steps that change them, and the rules that every schedule obeys."""
