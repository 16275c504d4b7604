"""The `browser` tool. Playwright and Chromium run in the sandbox, under the program in `inside`."""
