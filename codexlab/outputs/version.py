VERSION = "0.1.0"

# Raised only together with a migration for every earlier version.
FORMAT_VERSION = 1
