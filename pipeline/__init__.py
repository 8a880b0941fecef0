"""pctr predicts clicks on ads in a feed, and keeps learning while it serves."""
