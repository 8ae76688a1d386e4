"""Scenarios that need real containers, for any cluster."""
