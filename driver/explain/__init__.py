"""`lamina explain`: the life of a program, collected from one compile, as a page or as text."""
