"""The words for every code that users see, with a table for each enum and a row for each code.

The tables are separate because codes of different enums can be equal strings. A name in braces is
filled in by the function that gives the answer.
"""
