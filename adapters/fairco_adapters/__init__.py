"""What the service, the simulator and replay share: clients, table reading and charts."""
