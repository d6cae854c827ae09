"""Reading a running local stack, for the demo and the end-to-end tests."""
