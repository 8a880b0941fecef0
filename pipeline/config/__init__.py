"""The settings and fixed limits, how settings are loaded, and what is derived from them alone."""
