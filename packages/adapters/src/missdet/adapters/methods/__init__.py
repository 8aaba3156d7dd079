"""The methods. The harness finds them without importing them.

Each is one file, or a folder whose `__init__.py` is the method and whose other files are its parts.
"""
