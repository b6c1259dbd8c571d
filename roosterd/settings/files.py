# SHIM
from roosterd.files import read_text as read_text
