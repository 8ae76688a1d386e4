"""A node whose pods each have their own network and file system, so that Fission's programs run unchanged."""
