"""The SDK. Its logic is async and written once; `sync` is a thin wrapper."""
