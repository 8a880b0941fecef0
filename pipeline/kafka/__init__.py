"""Kafka clients, topics and transactions, a reader or writer for each of pctr's topics, and a local broker."""
