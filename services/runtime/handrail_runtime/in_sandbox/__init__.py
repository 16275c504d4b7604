"""The scripts and programs that are copied into a sandbox. They import nothing of Handrail."""
