"""The live roles as Faust apps, and the transactional runtime under them."""
