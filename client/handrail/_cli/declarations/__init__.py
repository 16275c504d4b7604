"""The names, flags and help texts of the commands that `app` does not declare itself."""
