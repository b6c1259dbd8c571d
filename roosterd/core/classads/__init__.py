"""All handling of ClassAd expressions: ads as plain data, clauses, caching and a cost limit."""
