"""From a function that stands alone to a problem whose tests are strong and fair."""
