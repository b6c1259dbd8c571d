"""The control socket, through which commands reach the daemon. Start at `requests`.

A command makes a request, and `client` sends it. `server` checks it and who sent it. The table in
`handlers` names the function that answers it, with one of the dataclasses in `replies`.
"""
