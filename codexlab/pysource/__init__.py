"""Reading and writing Python source. It needs only the standard library, so code in the sandbox uses it too."""
