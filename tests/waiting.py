import time


def wait_until(condition, timeout=180, interval=0.1):
    """Poll `condition` every `interval` seconds, and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(interval)
    return value
