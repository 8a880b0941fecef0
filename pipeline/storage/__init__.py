"""What pctr reads and writes on disk: RocksDB, event folders, model files and word vectors."""
