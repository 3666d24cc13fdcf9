"""The long-lived process inside each sandbox.

It uses only the standard library of Python 3.8. The host sends this source over stdin, so an image needs nothing
installed. Every import slows each sandbox's start, so `typing` is imported only for type checkers.
"""
