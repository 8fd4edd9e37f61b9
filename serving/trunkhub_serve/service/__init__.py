"""The HTTP service. `running` starts it, and can be imported without the extra `serve`."""
