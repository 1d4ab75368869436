"""Step 4: choose a problem's examples and tests from its cases, so that the tests are strong and fair."""
