"""The one place that starts services, and the server that they meet on."""
