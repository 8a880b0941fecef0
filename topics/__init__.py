"""The catalogue of topics, with a JSON Schema and an example for each that holds JSON."""
