"""The command line: parse, call the library, show.

Nothing here imports torch or numpy until a command runs, so that `unshift --help` answers at once.
"""
