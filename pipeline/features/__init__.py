"""From JSON to base features, and from base features to a model's coordinates."""
