"""The product's vocabulary and result codes.

These values appear in JSON, metrics, topics and the database, so a release never changes one.
Where a member's name differs from its value, the name is the word that the source uses.
"""
