"""Answers to "why?": verdicts on jobs and machines, their timeline, and the words for both."""
