"""Figures as sentences, tables, a page and plots. Nothing here estimates anything."""
