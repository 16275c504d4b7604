"""The `browser` tool. Playwright and Chromium run in the sandbox, under `in_sandbox.browser`."""
