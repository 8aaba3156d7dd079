"""Training and detecting. Only a run with work left imports these modules, and torch with them.

`stopping` is the exception: the engines use it too.
"""
