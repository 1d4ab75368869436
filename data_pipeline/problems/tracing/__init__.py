"""Problems from real code: record the calls that a project's tests make, then make each function stand alone."""
