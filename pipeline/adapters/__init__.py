"""Everything that touches Kafka, RocksDB, files, HTTP or other processes."""
