"""Simulated users, the traffic publisher and the papers' experiments."""
