"""The tests that run on every emulated platform."""

TESTS = """
    tests/core/test_strips.py tests/core/test_unfused.py tests/ops/test_ufuncs.py
""".split()  # noqa: SIM905
