"""The two cycles, reload, the control socket and sd_notify."""
