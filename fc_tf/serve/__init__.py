"""The HTTP service and its review page. All but `server` and `settings` need the extra `serve`."""
