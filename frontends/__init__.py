"""Importers that turn other frameworks' models into the graph dialect."""
