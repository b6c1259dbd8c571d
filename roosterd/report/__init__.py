"""`roosterd report`: what sleep has saved and cost, as text, as CSV and as a web page."""
