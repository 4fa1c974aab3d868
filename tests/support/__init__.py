"""Oracles, servers, tiny models and simulated data for the tests."""
