"""The HTTP service. Only `running` imports without the extra `serve`."""
