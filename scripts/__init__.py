"""What the Makefile runs: installing tools, the local stack, the demo and the checks.

Everything outside `observe` and `demo` runs on the user's own Python, 3.10 or later, with the
standard library only.
"""
