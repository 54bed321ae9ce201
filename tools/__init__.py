"""Tools for development: a local Kafka, and processes for tests and benchmarks."""
