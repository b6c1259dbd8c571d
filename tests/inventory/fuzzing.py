from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

fuzz = settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))


def pieces(*some):
    return st.lists(st.sampled_from(some) | st.text(max_size=2), max_size=12).map("".join)
