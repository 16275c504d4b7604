"""The executors of the tools, declared with `@executes`. Each sandbox gets its own instances."""
