"""Reads the negotiator's settings, its accounts and what it has lately done."""
