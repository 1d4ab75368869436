"""The prompt of a problem that lives in its project: the function's file, trimmed to a budget.

`sites` lists a file's statements, `uses` reads what a function mentions, `lookups` and `wishes` find the statements
behind that, `excerpts` shortens them, `prompt` chooses among them, and `outlines` writes them out.
"""

from codexlab.data_pipeline.factory.extract.in_file.prompt import InFile, program_in_file

__all__ = ["InFile", "program_in_file"]
