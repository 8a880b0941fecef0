"""The data that moves through the pipeline: raw records, events, ads and instances."""
