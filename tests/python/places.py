"""Where the tests find their helpers, and the rest of the checkout."""

from pathlib import Path

TESTS = Path(__file__).parent
CHECKOUT = TESTS.parents[1]
